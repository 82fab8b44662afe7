#include "kernels/cuda/quantized/dispatch.h"

#include <algorithm>

#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/quantized/tile.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kLargestDecodeTile = 1;

GemmPlan plan_with_tile(const GemmProblem& problem, int tile) {
  const int features = WeightLayout{problem.shape}.features();
  GemmPlan plan{.tile = tile,
                .feature_tiles = ceil_div(features, kTileFeatures),
                .row_tiles = problem.row_tiles(kPanelTiles[tile]),
                .segments = quantized_segments_of(problem.shape)};
  const std::size_t partial_bytes = sizeof(float) * plan.segments * problem.rows * features;
  // Each scheduler of an SM needs two warps, so that one decodes while the other waits.
  const int wanted = problem.multiprocessors * (tile <= kLargestDecodeTile ? 2 : 1);
  plan.split =
      !fills(plan.tiles(), wanted) && plan.segments > 1 && partial_bytes <= kWorkspaceBytes;
  if (plan.split) plan.partial_bytes = partial_bytes;
  return plan;
}

int tile_for(int rows, const MethodChoice& choice) {
  if (rows <= kPanelTiles[0].rows) return 0;
  if (rows <= kPanelTiles[kLargestDecodeTile].rows) return kLargestDecodeTile;
  const bool few = rows <= kPanelTiles[kLargestGroupedTile].rows;
  if (!scales_sums(choice.method)) return few ? kLargestDecodeTile : kLargestTile;
  // FP8 sums each slice apart, which takes registers as groups do.
  const bool crowded = choice.period != 0 || choice.method == Method::kFp8;
  return few || crowded ? kLargestGroupedTile : kLargestTile;
}

}  // namespace

// Enough for eight warps on each SM of a large GPU. These are constants: the device at hand must
// have no say.
int quantized_segments_of(const WeightShape& shape) {
  constexpr int kWarps = 1024;
  constexpr int kShortSlices = 8;  // any fewer are all in flight at once, and gain nothing
  constexpr int kMaxSegments = 16;

  const int panels = ceil_div(shape.rows, kPanelFeatures);
  const int slices = ceil_div(shape.quantization->coded(shape.cols), kSliceCols);
  return std::clamp(std::min(kWarps / panels, slices / kShortSlices), 1, kMaxSegments);
}

GemmPlan plan_quantized(const GemmProblem& problem, const MethodChoice& choice) {
  if (choice.suits_library && problem.library_allowed && problem.rows > kMaxRowsWithoutLibrary) {
    return {.library = true};
  }
  const GemmPlan plan = plan_with_tile(problem, tile_for(problem.rows_to_hold(), choice));
  if (plan.tile <= kLargestDecodeTile || fills(plan.blocks(), problem.multiprocessors)) return plan;
  return plan_with_tile(problem, kLargestDecodeTile);
}

std::optional<Method> repacked_method(const WeightShape& shape, int architecture) {
  if (!repacks(architecture) || shape.quantization->outliers > 0) return std::nullopt;
  const Method native = choose_method(shape, /*architecture=*/120).method;
  if (native != Method::kNvfp4 && native != Method::kMxfp8) return std::nullopt;
  return native;
}

}  // namespace sluice::kernels::cuda
