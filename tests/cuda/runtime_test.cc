#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "kernels/cuda/runtime/graph_cache.h"
#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/step.h"
#include "kernels/cuda/runtime/uploader.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using harness::Tensor;

constexpr StepKind kDecode{.decode = true};

std::uint64_t calls(const char* name) { return gpusim()->calls(name); }

// The smallest model: each row of its logits is best at the token that it was given.
class Echo {
 public:
  static constexpr int kTokens = 16;

  explicit Echo(const cuda::Options& options = {})
      : device(cuda::make_device(options)),
        table_(*device, identity(), kTokens),
        logits_(Tensor::poisoned(*device, kTokens, kTokens)) {
    device->reserve({.rows = kTokens, .vocab_size = kTokens, .logit_rows = kTokens});
  }

  std::vector<TokenId> step(const std::vector<TokenId>& tokens, StepKind kind) {
    const Matrix logits = logits_.matrix().slice(0, static_cast<int>(tokens.size()));
    const std::vector<ChoiceRule> rules(tokens.size());
    std::vector<Choice> choices(tokens.size());
    device->begin(kind);
    device->run(Gather{table_.matrix(), tokens, logits});
    device->run(Choose{logits, rules, choices});
    device->finish();
    std::vector<TokenId> chosen(tokens.size());
    std::ranges::transform(choices, chosen.begin(), [](auto each) { return each.chosen.token; });
    return chosen;
  }

  std::unique_ptr<Device> device;

 private:
  static std::vector<float> identity() {
    std::vector<float> values(kTokens * kTokens);
    for (int token = 0; token < kTokens; ++token) values[token * kTokens + token] = 1;
    return values;
  }

  Tensor table_;
  Tensor logits_;
};

TEST_CASE("A bucket holds its rows and is less than twice as large") {
  for (int rows = 1; rows <= 1024; ++rows) {
    const int bucket = cuda::row_bucket(rows);
    REQUIRE((rows <= bucket && bucket < 2 * rows && cuda::row_bucket(bucket) == bucket));
  }
}

TEST_CASE("A replayed step sees its own tokens and row count", "[sanitize]") {
  Echo echo({.graphs = GENERATE(true, false)});
  for (const std::vector<TokenId>& tokens :
       {std::vector{3, 1, 4}, {5, 9, 2, 6}, {7}, {8, 8, 0}, {15}}) {
    const std::uint64_t beats = echo.device->heartbeat();
    CHECK(echo.step(tokens, kDecode) == tokens);
    CHECK(echo.device->heartbeat() > beats);
  }
}

TEST_CASE("A step makes one upload and one download, and allocates nothing") {
  if (skipped_on_hardware()) return;
  Echo echo;
  const StepKind kind{.decode = GENERATE(true, false)};
  gpusim()->reset();
  echo.step({1, 2, 3}, kind);
  CHECK(calls("copies_to_device") == 1);
  CHECK(calls("copies_to_host") == 1);
  CHECK(calls("bytes_to_device") < 1024);
  CHECK(calls("bytes_to_host") < 256);
  CHECK(calls("cudaMalloc") + calls("cudaMallocHost") == 0);
}

TEST_CASE("Decode steps share one graph for each bucket, unless graphs are off") {
  if (skipped_on_hardware()) return;
  const bool graphs = GENERATE(true, false);
  Echo echo({.graphs = graphs});
  gpusim()->reset();
  for (const int rows : {5, 8, 1, 7, 1, 6}) echo.step(std::vector<TokenId>(rows, rows), kDecode);
  echo.step({1, 2}, {});
  CHECK(calls("cudaGraphInstantiate") == (graphs ? 2 : 0));
  CHECK(calls("cudaGraphLaunch") == (graphs ? 6 : 0));
}

TEST_CASE("The graphs that are kept are bounded, and the longest unused goes first") {
  if (skipped_on_hardware()) return;
  constexpr int kGraphs = cuda::GraphCache::kCapacity + 1;
  const auto device = cuda::make_device();
  const Tensor in(*device, std::vector{1.0F}, 1);
  const Tensor out = Tensor::poisoned(*device, kGraphs, 1);
  device->reserve({.rows = 1});
  const auto captures = [&](int row) {
    gpusim()->reset();
    device->begin(kDecode);
    device->run(Gather{in.matrix(), std::vector{0}, out.matrix().slice(row, 1)});
    device->finish();
    return calls("cudaGraphInstantiate") == 1;
  };
  for (int row = 0; row < kGraphs; ++row) REQUIRE(captures(row));
  CHECK(calls("cudaGraphExecDestroy") == 1);
  CHECK(!captures(1));
  CHECK(captures(0));
  CHECK(!captures(1));
  CHECK(out.values() == std::vector(kGraphs, 1.0F));
}

TEST_CASE("Steps run one behind another, each reading on the device the token of the one before") {
  constexpr int kTokens = 16;
  constexpr int kSteps = 7;  // more than the host has frames for
  std::vector<float> successors(kTokens * kTokens);
  for (int token = 0; token < kTokens; ++token)
    successors[token * kTokens + (token + 1) % kTokens] = 1;
  const auto device = cuda::make_device();
  const Weight table =
      device->load({.shape = {.type = DType::kF32, .rows = kTokens, .cols = kTokens},
                    .read = [&](int first, std::span<std::byte> out) {
                      std::memcpy(out.data(), &successors[first * kTokens], out.size());
                    }});
  const Tensor logits = Tensor::poisoned(*device, 1, kTokens);
  const Buffer latest = device->allocate(sizeof(TokenId));
  device->reserve({.rows = 1, .vocab_size = kTokens, .logit_rows = 1});

  const ChoiceRule rule{.keep = latest.data<TokenId>()};
  std::array<Choice, kSteps> choices{};
  std::array<TokenId, kSteps> copies{};
  std::array<StepTicket, kSteps> tickets{};
  for (int step = 0; step < kSteps; ++step) {
    const std::array<TokenId, 1> ids{step == 0 ? 3 : ~0};
    device->begin(kDecode);
    device->run(Embed{.table = &table, .ids = ids, .out = logits.matrix(), .chosen = rule.keep});
    device->run(Choose{logits.matrix(), {&rule, 1}, {&choices[step], 1}});
    device->read_in_step(rule.keep, std::as_writable_bytes(std::span(&copies[step], 1)));
    tickets[step] = device->launch();
    CHECK(copies[step] == 0);  // nothing has been waited for
  }
  for (int step = 0; step < kSteps; ++step) {
    device->await(tickets[step]);
    CHECK(choices[step].chosen.token == 4 + step);
    CHECK(copies[step] == 4 + step);
  }
}

TEST_CASE("Ragged data does not move fixed data, and a refused operation leaves no trace") {
  cuda::Step step(cuda::read_traits(), {}, false);
  const auto address_after = [&](std::size_t ragged) {
    step.stage_ragged<int>(ragged);
    const int* address = step.stage<int>(3).device;
    step.finish();
    return address;
  };
  const int* first = address_after(1);
  CHECK(address_after(1000) == first);

  const int key = 0;
  CHECK(!step.try_to([&] {
    CHECK(step.once(&key, 0, [] { return 1; }) == 1);
    CHECK(step.once(&key, 0, [] { return 2; }) == 1);
    step.stage<int>(1);
    step.stage_ragged<char>(std::size_t{1} << 30);
  }));
  CHECK(step.once(&key, 0, [] { return 3; }) == 3);
  CHECK(address_after(0) == first);
}

TEST_CASE("An operation too large for one upload is split") {
  constexpr int kRows = 24;
  constexpr int kVocab = 8192;
  const auto device = cuda::make_device();
  const Tensor logits(*device, std::vector<float>(kRows * kVocab), kVocab);
  device->reserve({.rows = kRows, .vocab_size = kVocab, .logit_rows = kRows});

  std::vector<Adjustment> adjustments(kVocab);
  for (int token = 0; token < kVocab; ++token) {
    adjustments[token] = {.token = token, .bias = static_cast<float>(kVocab - token)};
  }
  std::vector<ChoiceRule> rules(kRows);
  for (int row = 0; row < kRows; ++row)
    rules[row].adjustments = std::span(adjustments).subspan(row);
  std::vector<Choice> choices(kRows);
  if (gpusim() != nullptr) gpusim()->reset();
  device->run(Choose{logits.matrix(), rules, choices});
  device->finish();
  for (int row = 0; row < kRows; ++row) CHECK(choices[row].chosen.token == row);
  if (gpusim() != nullptr) CHECK(calls("copies_to_device") > 1);
}

TEST_CASE("The largest steps of an 8B model take the memory that was planned, and no more") {
  if (skipped_on_hardware()) return;
  constexpr Workload kLargest{.rows = 8192,
                              .linear_inputs = 14336,
                              .linear_outputs = 28672,
                              .vocab_size = 128256,
                              .logit_rows = 256,
                              .heads = {32, 8, 128},
                              .sequences = 256,
                              .context = 131072};
  constexpr int kHidden = 4096;
  const auto device = cuda::make_device();
  const std::int64_t free = device->free_memory();
  device->reserve(kLargest);
  const std::int64_t rounding = free - device->free_memory() - device->reserved_bytes(kLargest);
  CHECK((rounding >= 0 && rounding < 4096));

  // At this size no kernel can be interpreted, but each launch is still held to the GPU's limits.
  gpusim()->configure("inject", "skip:1");
  const Buffer memory = device->allocate(256);
  const auto matrix = [&](int rows, int cols, DType type = DType::kBF16) {
    return Matrix{memory.data(), rows, cols, type};
  };
  const auto multiply = [&](int rows, const WeightShape& shape) {
    const Weight weight{shape};
    device->run(Linear{.in = matrix(rows, shape.cols, DType::kF32),
                       .weight = &weight,
                       .out = matrix(rows, shape.outputs())});
  };

  // One sequence has a chunk of a prompt, and the others decode. All are at their context's end.
  const auto [count, chunk] =
      GENERATE(std::pair{1, 8192}, std::pair{256, 8192 - 255}, std::pair{256, 1}, std::pair{1, 1});
  const int rows = chunk + count - 1;
  const std::vector<std::int32_t> blocks(kLargest.context / kBlockTokens);
  std::vector<SequenceRows> sequences{{0, chunk, kLargest.context - chunk, blocks}};
  for (int row = chunk; row < rows; ++row) {
    sequences.push_back({row, 1, kLargest.context - 1, blocks});
  }
  const std::vector<ChoiceRule> rules(count);
  std::vector<Choice> choices(count);

  gpusim()->reset();
  device->begin({.decode = chunk == 1});
  device->run(Attention{.qkv = matrix(rows, kLargest.heads.qkv_width()),
                        .heads = kLargest.heads,
                        .sequences = sequences,
                        .out = matrix(rows, kHidden)});
  multiply(rows, {DType::kBF16, kLargest.linear_outputs, kHidden, true});
  multiply(rows, {DType::kBF16, kHidden, kLargest.linear_inputs});
  multiply(count, {DType::kBF16, kLargest.vocab_size, kHidden});
  device->run(Choose{matrix(count, kLargest.vocab_size, DType::kF32), rules, choices});
  CHECK_NOTHROW(device->finish());
  CHECK(calls("copies_to_device") == 1);
  CHECK(calls("cudaMalloc") + calls("cudaMallocHost") == 0);
  gpusim()->recover();
}

TEST_CASE("An upload larger than both pinned buffers arrives whole") {
  constexpr std::size_t kGranule = 300'007;
  constexpr std::size_t kGranules = 240;
  cuda::Uploader uploader(3);
  const Buffer buffer = cuda::allocate_on_device(kGranule * kGranules);
  uploader.send({buffer.data(), buffer.size()}, kGranule,
                [](std::size_t offset, std::span<std::byte> out) {
                  SLUICE_CHECK(offset % kGranule == 0 && out.size() % kGranule == 0);
                  for (std::size_t at = 0; at < out.size(); at += kGranule) {
                    std::memset(&out[at], static_cast<int>((offset + at) / kGranule), kGranule);
                  }
                });
  uploader.wait();

  std::string granule(kGranule, 0);
  for (std::size_t i = 0; i < kGranules; ++i) {
    cuda::copy_and_wait(granule.data(), buffer.data() + i * kGranule, kGranule,
                        cudaMemcpyDeviceToHost);
    const bool intact = granule == std::string(kGranule, static_cast<char>(i));
    REQUIRE(intact);
  }
}

TEST_CASE("A failed launch or kernel is an error") {
  if (skipped_on_hardware()) return;
  Echo echo;
  const StepKind kind{.decode = GENERATE(true, false)};
  const auto [injection, name] = GENERATE(std::pair{"launch:1", "cudaErrorLaunchOutOfResources"},
                                          std::pair{"fault:2", "cudaErrorIllegalAddress"});
  gpusim()->configure("inject", injection);
  CHECK_THROWS_WITH(echo.step({1, 2}, kind), ContainsSubstring(name));
  gpusim()->recover();
  CHECK(echo.step({3, 4}, kind) == std::vector{3, 4});
}

TEST_CASE("Memory that runs out is named") {
  if (skipped_on_hardware()) return;
  const auto device = cuda::make_device();
  gpusim()->configure("inject", "oom:1");
  CHECK_THROWS_WITH(device->allocate(1 << 20), "out of GPU memory: cannot allocate 1.0 MiB");
  gpusim()->configure("inject", "host-oom:1");
  CHECK_THROWS_WITH(device->reserve({.rows = 1}), ContainsSubstring("out of pinned host memory"));
}

}  // namespace
}  // namespace sluice::test
