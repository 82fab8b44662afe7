#include "kernels/cuda/linear/dispatch.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cuda/linear/layout.h"

namespace sluice::kernels::cuda {
namespace {

GemmPlan plan_with_cut(const GemmProblem& problem, Cut cut) {
  const Tile& shape = cut.tile == Cut::kWgmma ? kWgmmaTile : kTiles[cut.tile];
  return GemmPlan::of(problem, cut, shape, segments_of(problem.shape));
}

GemmPlan plan_with_tile(const GemmProblem& problem, int tile) {
  const GemmPlan split = plan_with_cut(problem, {tile, true});
  // A second block keeps more of an SM's loads in flight. That is worth a little traffic: partial
  // sums, written and read, of up to a sixteenth of the weight.
  const bool cheap =
      2 * split.partial_bytes <= problem.weights * WeightLayout{problem.shape}.bytes() / 16;
  const bool wanted = !fills(split.tiles(), problem.multiprocessors * (cheap ? 2 : 1));
  return wanted ? split : plan_with_cut(problem, {tile, false});
}

}  // namespace

// A segment that has its own block costs a round trip of partial sums through L2. So there are only
// as many as the narrowest tile needs to cover a large GPU, or, while they stay long, as the widest
// needs. These are constants: the device at hand must have no say.
int segments_of(const WeightShape& shape) {
  constexpr int kNarrowBlocks = 144;
  constexpr int kWideBlocks = 128;
  constexpr int kShortSlices = 4;  // any fewer are all in flight at once, and gain nothing
  constexpr int kLongSlices = 32;
  constexpr int kMaxSegments = 16;

  const WeightLayout layout{shape};
  const auto to_reach = [&](int blocks, const Tile& tile, int shortest) {
    const int tiles = ceil_div(layout.features(), tile.features);
    return std::min(ceil_div(blocks, tiles), layout.slices() / shortest);
  };
  return std::clamp(std::max(to_reach(kNarrowBlocks, kTiles.front(), kShortSlices),
                             to_reach(kWideBlocks, kTiles.back(), kLongSlices)),
                    1, kMaxSegments);
}

GemmProblem GemmProblem::on(const Traits& traits, const WeightShape& shape, int rows, int experts) {
  const Tuning& tuning = traits.tuning;
  return {.shape = shape,
          .rows = rows,
          .multiprocessors =
              tuning.multiprocessors > 0 ? tuning.multiprocessors : traits.multiprocessors,
          .weights = std::min(experts, rows),
          .wgmma_allowed = traits.uses_wgmma(),
          .forced = tuning.cut};
}

GemmPlan GemmPlan::of(const GemmProblem& problem, Cut cut, const Tile& shape, int segments) {
  const int features = WeightLayout{problem.shape}.features();
  const std::size_t partial_bytes = sizeof(float) * segments * problem.rows * features;
  const bool split = cut.split && segments > 1 && partial_bytes <= kWorkspaceBytes;
  return {.tile = cut.tile,
          .shape = shape,
          .feature_tiles = ceil_div(features, shape.features),
          .row_tiles = problem.row_tiles(shape),
          .segments = segments,
          .split = split,
          .partial_bytes = split ? partial_bytes : 0};
}

std::string GemmPlan::describe() const {
  if (library) return "cuBLASLt";
  const char* order = split ? "segments split" : "segments in turn";
  return fmt::format("{} blocks of {}x{}{}, {} {}", blocks(), shape.features, shape.rows,
                     by_wgmma() ? " by wgmma" : "", segments, segments == 1 ? "segment" : order);
}

GemmPlan plan_gemm(const GemmProblem& problem) {
  if (problem.library_allowed && problem.rows > kMaxRowsWithoutLibrary) return {.library = true};
  if (problem.forced && (problem.forced->tile != Cut::kWgmma || problem.wgmma_allowed)) {
    return plan_with_cut(problem, *problem.forced);
  }

  // The first tile that holds all the rows reads the weight once. A small weight has too few such
  // tiles, and is small enough for several blocks to read it from L2.
  int tile = 0;
  while (tile + 1 < std::ssize(kTiles) && kTiles[tile].rows < problem.rows_to_hold()) ++tile;
  GemmPlan plan = plan_with_tile(problem, tile);
  while (tile > 0 && !fills(plan.blocks(), problem.multiprocessors)) {
    plan = plan_with_tile(problem, --tile);
  }
  const bool by_wgmma = problem.wgmma_allowed && tile + 1 == std::ssize(kTiles);
  return by_wgmma ? plan_with_cut(problem, {Cut::kWgmma, plan.split}) : plan;
}

}  // namespace sluice::kernels::cuda
