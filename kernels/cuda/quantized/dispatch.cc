#include "kernels/cuda/quantized/dispatch.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/quantized/tile.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kLargestDecodeTile = 1;

GemmPlan plan_with_cut(const GemmProblem& problem, Method method, Cut cut) {
  const Tile& by_wgmma = method == Method::kFp8 ? kFp8WgmmaTile : kWgmmaTile;
  return GemmPlan::of(problem, cut, cut.tile == Cut::kWgmma ? by_wgmma : kPanelTiles[cut.tile],
                      quantized_segments_of(problem.shape));
}

GemmPlan plan_with_tile(const GemmProblem& problem, Method method, int tile) {
  const GemmPlan whole = plan_with_cut(problem, method, {tile, false});
  // Each scheduler of an SM needs two warps, so that one decodes while the other waits.
  const int wanted = problem.multiprocessors * (whole.shape.blocks_per_sm > 1 ? 2 : 1);
  return fills(whole.tiles(), wanted) ? whole : plan_with_cut(problem, method, {tile, true});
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

bool has_kernel(const GemmProblem& problem, const MethodChoice& choice, int tile) {
  if (tile != Cut::kWgmma) return tile_for(kPanelTiles[tile].rows, choice) == tile;
  return problem.wgmma_allowed &&
         (choice.method == Method::kDecoded || choice.method == Method::kFp8);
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
  const Method method = choice.method;
  if (problem.forced && has_kernel(problem, choice, problem.forced->tile)) {
    return plan_with_cut(problem, method, *problem.forced);
  }
  const bool has_wgmma = has_kernel(problem, choice, Cut::kWgmma);
  // FP8 has other bits by wgmma than by mma, so the number of rows may not choose between them.
  if (has_wgmma && method == Method::kFp8) return plan_with_tile(problem, method, Cut::kWgmma);

  const int tile = tile_for(problem.rows_to_hold(), choice);
  const GemmPlan plan =
      plan_with_tile(problem, method, has_wgmma && tile == kLargestTile ? Cut::kWgmma : tile);
  if (tile <= kLargestDecodeTile || fills(plan.blocks(), problem.multiprocessors)) return plan;
  return plan_with_tile(problem, method, kLargestDecodeTile);
}

GemmPlan plan_for_any_format(const GemmProblem& problem, int architecture) {
  if (!problem.shape.quantization) return plan_gemm(problem);
  return plan_quantized(problem, choose_method(problem.shape, architecture));
}

std::vector<Candidate> candidates_for(GemmProblem problem, int architecture) {
  static_assert(kTiles.size() == kPanelTiles.size());
  problem.forced.reset();
  const GemmPlan planned = plan_for_any_format(problem, architecture);
  std::vector<Candidate> candidates;
  for (int tile = Cut::kWgmma; tile < std::ssize(kTiles); ++tile) {
    for (const Cut cut : {Cut{tile, false}, Cut{tile, true}}) {
      problem.forced = cut;
      const GemmPlan plan = plan_for_any_format(problem, architecture);
      if (plan.cut() != cut) continue;
      candidates.push_back(
          {cut,
           fmt::format("{}{}x{}{}", plan.by_wgmma() ? "wgmma " : "", plan.shape.features,
                       plan.shape.rows, cut.split ? " split" : ""),
           cut == planned.cut()});
    }
  }
  return candidates;
}

std::optional<Method> repacked_method(const WeightShape& shape, int architecture) {
  if (!repacks(architecture) || shape.quantization->outliers > 0) return std::nullopt;
  const Method native = choose_method(shape, /*architecture=*/120).method;
  if (native != Method::kNvfp4 && native != Method::kMxfp8) return std::nullopt;
  return native;
}

}  // namespace sluice::kernels::cuda
