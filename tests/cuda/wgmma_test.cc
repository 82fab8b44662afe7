// The kernels of sm_90a, each against the reference and against its portable twin.
#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/quantized/dispatch.h"
#include "kernels/reference/device.h"
#include "tests/cuda/formats.h"
#include "tests/cuda/multiprocessors.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels::cuda;
using namespace kernels::harness;

using Format = std::optional<Quantization>;

constexpr Quantization kBlockFp8{
    .code = kE4M3, .group = 128, .scale = ScaleType::kF32, .activations = {{kE4M3, 128}}};
constexpr Quantization kInt6{integer_code(6), 128, ScaleType::kF16, Offset::kZeroPoint};
constexpr StepKind kDecode{.decode = true};

// Three SMs make a block take several tiles. Every product goes by wgmma, whatever its size.
class Hopper {
 public:
  static bool is_missing() {
    if (read_traits().uses_wgmma()) return false;
    WARN("skipped: this GPU has no wgmma");
    return true;
  }

  explicit Hopper(bool split = false) : tuning_{.cut = Cut{Cut::kWgmma, split}} {
    gpu_.tune(tuning_);
  }

  Device& device() const { return *device_; }

  // Checks its result against the reference, and returns it.
  template <class Case>
  std::vector<float> run(const Case& problem) const {
    if (gpusim() != nullptr) gpusim()->reset();
    expect_pass(check(*device_, problem, {.pieces = {}, .inexact = false}));
    if (gpusim() != nullptr) CHECK(gpusim()->counts("wgmma").launches > 0);
    return problem.run(*device_);
  }

  template <class Case>
  void expect_portable_bits(const Case& problem) const {
    INFO(problem.describe());
    const std::vector<float> result = run(problem);
    gpu_.tune({.portable = true, .cut = Cut{.tile = kTiles.size() - 1}});
    if (gpusim() != nullptr) gpusim()->reset();
    CHECK(same_bits(result, problem.run(*device_)));
    if (gpusim() != nullptr) CHECK(gpusim()->counts("wgmma").launches == 0);
    gpu_.tune(tuning_);
  }

 private:
  Multiprocessors few_{3};
  std::unique_ptr<Device> device_ = make_device();
  Tunable& gpu_ = *Tunable::of(*device_);
  Tuning tuning_;
};

// It has two segments or more, no tile is whole at its far edge, and its last slice is ragged.
LinearCase long_product(DType type, Format format) {
  if (format) format->outliers = 24;
  return {.rows = 131,
          .shape = {type, 140, 17 * kSliceCols - 8, true, format},
          .bias = true,
          .activation = Activation::kSilu,
          .narrow_in = true,
          .repeats = true};
}

TEST_CASE("each 16-bit product by wgmma has the bits of mma, split or not", "[sanitize]") {
  if (Hopper::is_missing()) return;
  const auto [type, format, split] = GENERATE(table<DType, Format, bool>({
      {DType::kBF16, {}, false},
      {DType::kF16, {}, true},
      {DType::kBF16, kW4A16, true},
      {DType::kBF16, kInt6, false},
      {DType::kBF16, Quantization{kInt8, 32}, false},
      {DType::kF16, kQ4K, false},
      {DType::kBF16, weight_only(kNvfp4), true},
      {DType::kF16, kFp6, false},
  }));
  Hopper(split).expect_portable_bits(long_product(type, format));
}

TEST_CASE("so has any ragged shape, and any format that is decoded") {
  if (Hopper::is_missing()) return;
  const Hopper gpu;
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    const LinearCase problem = seed % 4 == 0 ? LinearCase::random(seed)
                                             : LinearCase::random(seed, random_quantization(seed));
    if (!problem.shape.quantization ||
        choose_method(problem.shape, 90).method == Method::kDecoded) {
      gpu.expect_portable_bits(problem);
    }
  }
}

TEST_CASE("FP8 by wgmma takes any groups, with the same bits in any batch", "[sanitize]") {
  if (Hopper::is_missing()) return;
  Quantization format = kFp8;
  std::tie(format.group, format.activations->group) =
      GENERATE(table<int, int>({{0, 0}, {128, 128}, {64, 0}, {0, 192}}));
  LinearCase problem = long_product(DType::kBF16, format);
  problem.shape.quantization->outliers = format.group == 128 ? 24 : 0;
  problem.repeats = false;
  REQUIRE(choose_method(problem.shape, 90).method == Method::kFp8);
  const std::vector<float> result = Hopper().run(problem);
  CHECK(same_bits(result, problem.run(Hopper(/*split=*/true).device(), kWhole, kDecode)));
  CHECK(same_bits(result, problem.run(*make_device(), 61)));

  // The simulator's tensor cores drop no bits, so the tolerance of an unquantized product holds.
  if (gpusim() == nullptr) return;
  const auto expected = problem.run_on_reference(*reference::make_device(DType::kBF16));
  problem.shape.quantization.reset();
  CHECK(problem.tolerance(DType::kBF16).share_used(result, expected) <= 1);
}

TEST_CASE("resident blocks cover bands of unequal length") {
  if (Hopper::is_missing()) return;
  Hopper().expect_portable_bits(LinearCase{.rows = (kBandTiles + 2) * kWgmmaTile.rows - 40,
                                           .shape = {.rows = 136, .cols = 40},
                                           .accumulate = true});
}

TEST_CASE("experts by wgmma gather their rows and find their weights", "[sanitize]") {
  if (Hopper::is_missing()) return;
  const auto [format, transforms, split] = GENERATE(table<Format, Transforms, bool>({
      {{}, Transforms::kNone, false},
      {{}, Transforms::kNone, true},
      {kW4A16, Transforms::kNone, false},
      {kInt6, Transforms::kOwn, false},
      {kFp8, Transforms::kOwn, false},
      {kBlockFp8, Transforms::kNone, false},
  }));
  const ExpertsCase problem{.rows = split ? 9 : 200,
                            .sizes = {3, 2, split ? 520 : 136, 72},
                            .quantization = format,
                            .transforms = transforms,
                            .bias = true,
                            .norm = true,
                            .absent = 1};
  const Hopper gpu(split);
  if (format && format->code == kE4M3) {
    CHECK(same_bits(gpu.run(problem), problem.run(gpu.device(), 120, kDecode)));
  } else {
    gpu.expect_portable_bits(problem);
  }
}

TEST_CASE("attention by wgmma has the bits of mma", "[sanitize]") {
  if (Hopper::is_missing()) return;
  const DType type = GENERATE(DType::kBF16, DType::kF16);
  const auto [size, window] = GENERATE(table<int, int>({{24, 0}, {64, 300}, {80, 75}, {128, 0}}));
  Hopper().expect_portable_bits(AttentionCase{.type = type,
                                              .heads = {6, 2, size},
                                              .lengths = {590, 9},
                                              .cached = {540, 0},
                                              .window = window,
                                              .sinks = size < 80});
}

// tests/conformance/test_simulator.py takes waits and fences out of the kernels that these run.
TEST_CASE("no order of warps changes a bit") {
  if (skipped_on_hardware()) return;
  const auto expect_any_order = [](const auto& problem, StepKind kind) {
    const Hopper gpu;
    const std::vector<float> result = gpu.run(problem);
    for (const char* seed : {"1", "2", "0"}) {
      gpusim()->configure("seed", seed);
      CHECK(same_bits(result, problem.run(gpu.device(), kWhole, kind)));
    }
  };
  const auto product = [](const Format& format) {
    return LinearCase{.rows = 9, .shape = {DType::kBF16, 8, 12 * kSliceCols, false, format}};
  };
  SECTION("DenseFormat") { expect_any_order(product({}), kDecode); }
  SECTION("DecodedFormat") { expect_any_order(product(kW4A16), kDecode); }
  SECTION("Fp8Format") { expect_any_order(product(kBlockFp8), kDecode); }
  SECTION("attend_wgmma") {
    expect_any_order(AttentionCase{.heads = {4, 1, 64}, .lengths = {340}, .cached = {330}}, {});
  }
}

TEST_CASE("wgmma takes the place of the largest tile, and of every tile of FP8") {
  const auto plan = [](const Format& format, int rows, int architecture = 90, Tuning tuning = {}) {
    const Traits traits{
        .architecture = architecture, .multiprocessors = kH100Multiprocessors, .tuning = tuning};
    const WeightShape shape{DType::kBF16, 4096, 14336, false, format};
    return plan_for_any_format(GemmProblem::on(traits, shape, rows), architecture).describe();
  };
  CHECK(plan({}, 64) == "128 blocks of 128x64, 4 segments split");
  CHECK(plan({}, 128) == "128 blocks of 128x128 by wgmma, 4 segments split");
  CHECK(plan(kW4A16, 32) == "256 blocks of 128x32, 8 segments split");
  CHECK(plan(kW4A16, 2048) == "512 blocks of 128x128 by wgmma, 8 segments in turn");
  CHECK(plan(kFp8, 1) == "256 blocks of 128x96 by wgmma, 8 segments split");
  CHECK(plan(kBlockFp8, 2048) == "704 blocks of 128x96 by wgmma, 8 segments in turn");
  CHECK(plan(kW8A8, 2048) == "512 blocks of 128x128, 8 segments in turn");
  CHECK(plan({}, 2048, 100) == "512 blocks of 128x128, 4 segments in turn");
  CHECK(plan(kFp8, 1, 90, {.portable = true}) == "256 blocks of 128x8, 8 segments split");
}

TEST_CASE("the candidates of a sweep are the kernels that a format has") {
  const auto names = [](const Format& format, int rows) {
    const Traits traits{.architecture = 90, .multiprocessors = kH100Multiprocessors};
    const WeightShape shape{DType::kBF16, 4096, 4096, false, format};
    std::string all;
    for (const Candidate& each : candidates_for(GemmProblem::on(traits, shape, rows), 90)) {
      all += fmt::format("{}{};", each.planned ? "*" : "", each.name);
    }
    return all;
  };
  CHECK(names({}, 2048) == "*wgmma 128x128;32x8;64x32;128x64;128x128;");
  CHECK(names(kFp8, 2048) == "*wgmma 128x96;128x8;128x32;128x64;");
  CHECK(names(kW4A16, 8) ==
        "wgmma 128x128;wgmma 128x128 split;128x8;*128x8 split;128x32;128x32 split;128x128;"
        "128x128 split;");
}

}  // namespace
}  // namespace sluice::test
