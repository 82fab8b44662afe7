#include "kernels/cuda/linear/linear.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/linear/kernels.h"
#include "kernels/reference/device.h"
#include "tests/cuda/architecture.h"
#include "tests/cuda/multiprocessors.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::cuda;
using namespace kernels::harness;

constexpr StepKind kInexact{.exact = false};
constexpr int kLibraryRows = kMaxRowsWithoutLibrary + 3;

// Llama-3.1-8B.
constexpr WeightShape kQkv{.rows = 6144, .cols = 4096};
constexpr WeightShape kAttentionOutput{.rows = 4096, .cols = 4096};
constexpr WeightShape kGateUp{.rows = 28672, .cols = 4096, .gated = true};
constexpr WeightShape kDown{.rows = 4096, .cols = 14336};
constexpr WeightShape kHead{.rows = 128256, .cols = 4096};

// A small shape of several segments that this device gives to `tile` when `rows` nearly fill it.
WeightShape shape_for(int tile, bool split, int rows) {
  const int multiprocessors = read_traits().multiprocessors;
  for (const int slices : {13, 65}) {
    for (int tiles = 1; tiles <= 2 * multiprocessors; ++tiles) {
      const WeightShape shape{.rows = tiles * kTiles[tile].features - 10,
                              .cols = slices * kSliceCols - 8};
      const GemmPlan plan = plan_gemm({shape, rows, multiprocessors});
      if (plan.tile == tile && plan.split == split && plan.segments > 1) return shape;
    }
  }
  throw Error("no shape reaches tile {}", tile);
}

void expect_close(const LinearCase& problem, const std::vector<float>& result, StepKind kind) {
  INFO(problem.describe());
  const DType type = problem.shape.type;
  const std::vector<float> expected = problem.run_on_reference(*reference::make_device(type));
  CHECK(problem.tolerance(type, kind).share_used(result, expected) <= 1);
}

std::uint64_t library_calls() { return gpusim()->calls("cublasLtMatmul"); }

TEST_CASE("linear matches the reference on ragged shapes, with the same bits in any batch") {
  const Multiprocessors few(4);
  const auto device = make_device();
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    LinearCase problem = LinearCase::random(seed, seed % 4 == 0 ? 8 : 1);
    problem.margin = seed % 5 == 0 ? 4 + seed % 3 : 0;
    const int small = problem.rows <= 13 ? 1 : 19;
    expect_pass(check(*device, problem, {.pieces = {small}}));
  }
}

TEST_CASE("every kernel, split or not, gives the bits of every other", "[sanitize]") {
  const DType type = GENERATE(DType::kBF16, DType::kF16);
  const int tile = GENERATE(range(0, static_cast<int>(kTiles.size())));
  const bool split = GENERATE(true, false);
  CAPTURE(tile, split);
  const Architecture without_wgmma(80);
  const Multiprocessors few(2);
  const int rows = kTiles[tile].rows - 3;
  LinearCase problem{.seed = static_cast<std::uint32_t>(tile),
                     .rows = rows,
                     .shape = shape_for(tile, split, rows),
                     .bias = true,
                     .accumulate = type == DType::kBF16,
                     .activation = split ? Activation::kSilu : Activation::kNone,
                     .narrow_in = true,
                     .repeats = gpusim() == nullptr};
  problem.shape.type = type;
  problem.shape.gated = split == (type == DType::kF16);

  const auto device = make_device();
  if (gpusim() != nullptr) gpusim()->reset();
  const std::vector<float> result = problem.run(*device);
  if (gpusim() != nullptr) {
    CHECK(gpusim()->counts(fmt::format("Geometry<{}>", tile).c_str()).launches == 1);
  }
  expect_close(problem, result, {});

  // With few rows and many SMs, the narrowest tile splits.
  const Multiprocessors many(kH100Multiprocessors);
  CHECK(same_bits(result, problem.run(*make_device(), tile == 0 ? 1 : kTiles.front().rows)));
}

TEST_CASE("a split product has the same bits whichever block arrives last") {
  if (skipped_on_hardware()) return;
  const LinearCase problem{.rows = 11, .shape = {.rows = 72, .cols = 4096}, .accumulate = true};
  const GemmPlan plan = plan_gemm({problem.shape, problem.rows, read_traits().multiprocessors});
  REQUIRE((plan.split && plan.segments == 16));
  const auto device = make_device();
  const std::vector<float> expected = problem.run(*device);
  for (const char* seed : {"1", "2", "0"}) {
    REQUIRE(gpusim()->configure("seed", seed) != 0);
    CHECK(same_bits(expected, problem.run(*device)));
  }
}

TEST_CASE("row tiles in bands of unequal length cover every row once") {
  const LinearCase problem{
      .rows = 16 * kTiles.front().rows + 1, .shape = {.rows = 40, .cols = 64}, .accumulate = true};
  REQUIRE(plan_gemm({problem.shape, problem.rows, read_traits().multiprocessors}).row_tiles == 17);
  expect_pass(check(*make_device(), problem, {.pieces = {}, .inexact = false}));
}

TEST_CASE("a decode step leaves alone the rows that only its bucket has", "[sanitize]") {
  const auto device = make_device();
  const bool norm = GENERATE(true, false);
  const LinearCase problem{.rows = 70,
                           .shape = {.rows = 24, .cols = 520},
                           .norm = norm,
                           .accumulate = true,
                           .narrow_in = true};
  const std::vector<float> whole = problem.run(*device);
  for (const int piece : {5, 33}) {
    CHECK(same_bits(whole, problem.run(*device, piece, {.decode = true})));
  }
}

TEST_CASE("norms take rows up to their limit, and refuse wider ones") {
  const auto device = make_device();
  LinearCase problem{
      .rows = 2, .shape = {.rows = 8}, .norm = true, .centered = GENERATE(true, false)};
  for (const int cols : {4099, kMaxNormCols}) {
    problem.shape.cols = cols;
    expect_pass(check(*device, problem, {.pieces = {1}, .inexact = false}));
  }
  problem.shape.cols = kMaxNormCols + 1;
  CHECK_THROWS_WITH(problem.run(*device),
                    "a hidden size of 16385 is more than the 16384 that the CUDA kernels can "
                    "normalize");
}

TEST_CASE("a weight too large for a grid is refused before it is read") {
  CHECK_THROWS_AS(make_device()->load({.shape = {.rows = 1 << 21, .cols = 8}}), Error);
}

TEST_CASE("cuBLASLt takes large inexact steps, with any epilogue", "[sanitize]") {
  struct Use {
    LinearCase problem;
    unsigned calls;     // f32 sums take twice the room of narrow ones, and so go in two pieces
    unsigned finishes;  // launches of finish_rows
  };
  constexpr WeightShape kPlain{DType::kBF16, 24, 72};
  const Use uses[] = {
      {{.shape = kPlain, .accumulate = true, .narrow_in = true}, 1, 0},
      {{.shape = kPlain, .norm = true, .narrow_out = true}, 1, 0},
      {{.shape = kPlain, .norm = true, .narrow_out = true, .margin = 8}, 1, 1},
      {{.shape = kPlain, .bias = true, .accumulate = true, .narrow_in = true}, 2, 2},
      {{.shape = kPlain, .norm = true, .narrow_out = true, .scaled = true}, 1, 1},
      {{.shape = {DType::kF16, 21, 50}, .narrow_in = true, .narrow_out = true}, 1, 2},
      {{.shape = {DType::kF16, 32, 64, true},
        .bias = true,
        .norm = true,
        .activation = Activation::kGeluTanh,
        .narrow_out = true},
       1,
       1},
  };
  const auto device = make_device();
  for (auto [problem, calls, finishes] : uses) {
    problem.rows = kLibraryRows;
    INFO(problem.describe());
    if (gpusim() != nullptr) gpusim()->reset();
    expect_close(problem, problem.run(*device, kWhole, kInexact), kInexact);
    if (gpusim() != nullptr) {
      CHECK(gpusim()->counts("finish_rows").launches == finishes);
      CHECK(gpusim()->counts("gemm<").launches == 0);
      problem.run(*device);  // an exact step must add no call
      CHECK(library_calls() == calls);
    }
  }
}

// An inexact product of inputs up to 24, whose sums are about 8, added to ones. `op` has the rest.
std::vector<float> large_sums(Device& device, const WeightShape& shape, Linear op, int rows) {
  device.reserve({.rows = rows, .linear_inputs = shape.cols, .linear_outputs = 2 * shape.rows});
  const Weight weight = load_random_weight(device, shape, false, 0);
  const Tensor in(device, Random(0).values(rows * shape.cols, 24), shape.cols, shape.type);
  const Tensor out(device, std::vector(rows * shape.outputs(), 1.0F), shape.outputs());
  op.in = in.matrix();
  op.weight = &weight;
  op.out = out.matrix();
  op.accumulate = true;
  device.begin(kInexact);
  device.run(op);
  return out.values();
}

std::vector<float> checked_large_sums(const WeightShape& shape, const Linear& op, int rows) {
  std::vector<float> result = large_sums(*make_device(), shape, op, rows);
  const Tolerance allowed{.relative = 1e-4, .cols = shape.outputs()};
  CHECK(allowed.share_used(result,
                           large_sums(*reference::make_device(shape.type), shape, op, rows)) <= 1);
  return result;
}

TEST_CASE("cuBLASLt applies a scale by itself") {
  if (gpusim() != nullptr) gpusim()->reset();
  checked_large_sums({DType::kBF16, 24, 64}, {.scale = 0.22F}, kLibraryRows);
  if (gpusim() == nullptr) return;
  CHECK(library_calls() == 1);
  CHECK(gpusim()->counts("finish_rows").launches == 0);
}

TEST_CASE("the clamped SwiGLU holds both halves within its limit") {
  const std::vector<float> result =
      checked_large_sums({DType::kBF16, 64, 64, true}, {.activation = Activation::kClampedSwiglu},
                         GENERATE(9, int{kLibraryRows}));
  const auto [least, most] = std::ranges::minmax(result);
  CHECK(std::abs(least - (1 + kSwigluLimit * (1 - kSwigluLimit))) < 1e-3);
  CHECK(std::abs(most - (1 + kSwigluLimit * (1 + kSwigluLimit))) < 1e-3);
}

TEST_CASE("cuBLASLt serves a large decode step, which is replayed as a graph") {
  const LinearCase problem{.rows = 3 * kLibraryRows,
                           .shape = {.rows = 16, .cols = 64},
                           .accumulate = true,
                           .narrow_in = true};
  constexpr StepKind kKind{.exact = false, .decode = true};
  if (gpusim() != nullptr) gpusim()->reset();
  expect_close(problem, problem.run(*make_device(), kLibraryRows, kKind), kKind);
  if (gpusim() != nullptr) {
    CHECK(library_calls() > 0);
    CHECK(gpusim()->calls("cudaGraphLaunch") >= 2);
  }
}

TEST_CASE("without cuBLASLt, large inexact steps get the exact kernels") {
  const char* file = GENERATE("libsluice-absent.so", "libm.so.6");
  CHECK(CublasLt::open(file) == nullptr);

  const auto device = make_device();
  const WeightShape shape{.rows = 16, .cols = 64};
  const Workload workload{.rows = kLibraryRows, .linear_inputs = 64, .linear_outputs = 16};
  const Weight weight = load_random_weight(*device, shape, false, 0);
  const Tensor in(*device, Random(0).values(kLibraryRows * shape.cols, 1), shape.cols);
  const Tensor exact = Tensor::poisoned(*device, kLibraryRows, shape.rows);
  const Tensor fallback = Tensor::poisoned(*device, kLibraryRows, shape.rows);
  device->reserve(workload);
  device->run(Linear{.in = in.matrix(), .weight = &weight, .out = exact.matrix()});
  device->finish();

  const Traits traits = read_traits();
  LinearRunner runner(workload, file);
  Step step(traits, LinearRunner::needs(traits, workload), /*graphs=*/false);
  step.begin(kInexact);
  record_dense(
      runner.start(step, {.in = in.matrix(), .weight = &weight, .out = fallback.matrix()}));
  step.finish();
  CHECK(same_bits(exact.values(), fallback.values()));
}

TEST_CASE("a failure of cuBLASLt is reported") {
  if (skipped_on_hardware()) return;
  const LinearCase problem{.rows = kLibraryRows, .shape = {.rows = 8, .cols = 8}};
  const auto device = make_device();
  REQUIRE(gpusim()->configure("inject", "cublaslt:1") != 0);
  CHECK_THROWS_WITH(problem.run(*device, kWhole, kInexact), ContainsSubstring("cuBLASLt failed: "));
}

TEST_CASE("the summation trees of a model's weights are fixed") {
  CHECK(segments_of(kQkv) == 2);
  CHECK(segments_of(kAttentionOutput) == 2);
  CHECK(segments_of(kGateUp) == 1);
  CHECK(segments_of(kDown) == 4);
  CHECK(segments_of(kHead) == 1);
  CHECK(segments_of({.rows = 576, .cols = 1536}) == 6);
  CHECK(segments_of({.rows = 1, .cols = 1}) == 1);
}

TEST_CASE("dispatch is a printable function of the problem") {
  const auto plan = [](const WeightShape& shape, int rows, bool library = false) {
    return plan_gemm({shape, rows, kH100Multiprocessors, library}).describe();
  };
  CHECK(plan(kAttentionOutput, 1) == "256 blocks of 32x8, 2 segments split");
  CHECK(plan(kGateUp, 8) == "896 blocks of 32x8, 1 segment");
  CHECK(plan(kDown, 32) == "256 blocks of 64x32, 4 segments split");
  CHECK(plan(kDown, 64) == "128 blocks of 128x64, 4 segments split");
  CHECK(plan(kDown, 128, true) == "128 blocks of 128x128, 4 segments split");
  CHECK(plan(kDown, 2048) == "512 blocks of 128x128, 4 segments in turn");
  CHECK(plan(kDown, 129, true) == "cuBLASLt");
}

TEST_CASE("every plan covers its product, keeps the tree and fills the device") {
  std::string wrong;
  for (const WeightShape& shape : {kQkv, kAttentionOutput, kGateUp, kDown, kHead}) {
    for (const int multiprocessors : {1, 58, 108, 128, 132, 148, 170}) {
      for (int rows = 1; rows <= 8192; rows += 1 + rows / 8) {
        const GemmPlan plan = plan_gemm({shape, rows, multiprocessors});
        const Tile& tile = kTiles[plan.tile];
        if (plan.feature_tiles * tile.features < shape.rows || plan.row_tiles * tile.rows < rows ||
            plan.segments != segments_of(shape) || plan.partial_bytes > kWorkspaceBytes ||
            plan.blocks() * 8 < multiprocessors * 7) {
          wrong = fmt::format("{} rows on {} SMs: {}", rows, multiprocessors, plan.describe());
        }
      }
    }
  }
  CHECK(wrong.empty());
}

TEST_CASE("on an H100, partial sums add under a tenth to a decode step's traffic") {
  for (const WeightShape& shape : {kQkv, kAttentionOutput, kGateUp, kDown, kHead}) {
    for (const int rows : {1, 2, 4, 8, 16, 24, 32, 48, 64}) {
      const GemmPlan plan = plan_gemm({shape, rows, kH100Multiprocessors});
      INFO(plan.describe());
      CHECK(2 * plan.partial_bytes <= shape.bytes() / 10);
    }
  }
}

// Distinct sectors are what would cross the memory bus.
TEST_CASE("decode moves little more than the minimum, in whole lines and without conflicts") {
  if (skipped_on_hardware()) return;
  // Every tile that decode uses, and every summation tree of the model.
  const auto [shape, rows] = GENERATE(table<WeightShape, int>({{kAttentionOutput, 1},
                                                               {kAttentionOutput, 8},
                                                               {kAttentionOutput, 32},
                                                               {kAttentionOutput, 64},
                                                               {kGateUp, 1},
                                                               {kDown, 1},
                                                               {kDown, 64}}));
  const Multiprocessors h100(kH100Multiprocessors);
  const LinearCase problem{.rows = rows,
                           .shape = shape,
                           .accumulate = !shape.gated,
                           .narrow_in = true,
                           .narrow_out = shape.gated,
                           .repeats = true};
  const auto device = make_device();
  gpusim()->reset();
  const std::vector<float> result = problem.run(*device, kWhole, {.decode = true});
  const GpusimCounts all = gpusim()->counts("gemm<");
  const GpusimCounts loops = gpusim()->loop_counts("gemm<");
  expect_close(problem, result, {});

  const std::size_t output_bytes = problem.accumulate ? 2 * sizeof(float) : size_of(shape.type);
  const double minimum =
      shape.bytes() + rows * (shape.row_bytes() + output_bytes * shape.outputs());
  const double requested = all.global_load_bytes + all.global_store_bytes;
  const double moved = (all.unique_load_bytes + all.unique_store_bytes) / minimum;
  const double wide = all.global_bytes_by_width[4] / requested;
  const double sector_use = requested / (32.0 * all.global_sectors);
  CAPTURE(shape.rows, shape.cols, rows, moved, requested / minimum, wide, sector_use);
  CHECK(all.launches == 1);
  CHECK(moved >= 1);
  CHECK(moved <= 1.1);
  // Blocks read the input again from L2, which for one row costs next to nothing.
  if (rows == 1) CHECK(requested <= 1.1 * minimum);
  CHECK(wide >= 0.99);
  CHECK(sector_use >= 0.99);
  CHECK(loops.shared_requests > 0);
  CHECK(all.bank_conflicts == 0);
  CHECK(all.local_bytes == 0);
}

}  // namespace
}  // namespace sluice::test
