#include "kernels/cuda/linear/dispatch.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cuda/linear/layout.h"

namespace sluice::kernels::cuda {
namespace {

GemmPlan plan_with_tile(const GemmProblem& problem, int tile) {
  const WeightLayout layout{problem.shape};
  GemmPlan plan{.tile = tile,
                .feature_tiles = ceil_div(layout.features(), kTiles[tile].features),
                .row_tiles = problem.row_tiles(kTiles[tile]),
                .segments = segments_of(problem.shape)};
  const std::size_t partial_bytes =
      sizeof(float) * plan.segments * problem.rows * layout.features();
  // A second block keeps more of an SM's loads in flight. That is worth a little traffic: partial
  // sums, written and read, of up to a sixteenth of the weight.
  const bool cheap = 2 * partial_bytes <= problem.weights * layout.bytes() / 16;
  const bool wanted = !fills(plan.tiles(), problem.multiprocessors * (cheap ? 2 : 1));
  plan.split = wanted && plan.segments > 1 && partial_bytes <= kWorkspaceBytes;
  if (plan.split) plan.partial_bytes = partial_bytes;
  return plan;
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

std::string GemmPlan::describe(std::span<const Tile> table) const {
  if (library) return "cuBLASLt";
  const char* order = split ? "segments split" : "segments in turn";
  return fmt::format("{} blocks of {}x{}, {} {}", blocks(), table[tile].features, table[tile].rows,
                     segments, segments == 1 ? "segment" : order);
}

GemmPlan plan_gemm(const GemmProblem& problem) {
  if (problem.library_allowed && problem.rows > kMaxRowsWithoutLibrary) return {.library = true};

  // The first tile that holds all the rows reads the weight once. A small weight has too few such
  // tiles, and is small enough for several blocks to read it from L2.
  int tile = 0;
  while (tile + 1 < std::ssize(kTiles) && kTiles[tile].rows < problem.rows_to_hold()) ++tile;
  GemmPlan plan = plan_with_tile(problem, tile);
  while (tile > 0 && !fills(plan.blocks(), problem.multiprocessors)) {
    plan = plan_with_tile(problem, --tile);
  }
  return plan;
}

}  // namespace sluice::kernels::cuda
