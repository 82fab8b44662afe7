// Which kernel computes a product: a pure function of the device and the problem.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>

#include "base/types.h"
#include "kernels/cuda/linear/tile.h"
#include "kernels/cuda/runtime/traits.h"
#include "kernels/weight.h"

namespace sluice::kernels::cuda {

// Holds the partial sums of a split product, or serves cuBLASLt, which likes this much on Hopper.
inline constexpr std::size_t kWorkspaceBytes = 32 << 20;
// Up to here a product is bound by reading the weight, and our kernels fuse more than cuBLASLt.
inline constexpr int kMaxRowsWithoutLibrary = 128;

// The summation tree of a weight, which nothing but its shape may change. Segment s of n is slices
// [s * slices / n, (s + 1) * slices / n). Each is summed from zero, and they are added in order.
int segments_of(const WeightShape& shape);

// One block to most of the SMs beats several smaller blocks to each, which read more from L2.
constexpr bool fills(int blocks, int multiprocessors) { return blocks * 8 >= multiprocessors * 7; }

struct GemmProblem {
  WeightShape shape;
  int rows = 0;
  int multiprocessors = 0;
  bool library_allowed = false;  // cuBLASLt is at hand and no row needs exactness
  int weights = 1;               // of a grouped product: the most experts that can have rows
  bool wgmma_allowed = false;
  std::optional<Cut> forced;  // see Tuning

  // Without the library.
  static GemmProblem on(const Traits& traits, const WeightShape& shape, int rows, int experts = 1);

  // Only the device knows how the rows fall to the experts. Plans expect even shares, but leave
  // room in a tile for twice as many.
  int rows_to_hold() const { return std::min(rows, 2 * ceil_div(rows, weights)); }
  int row_tiles(const Tile& tile) const {
    return weights * ceil_div(ceil_div(rows, weights), tile.rows);
  }
  int most_row_tiles(const Tile& tile) const {
    return (rows + weights * (tile.rows - 1)) / tile.rows;
  }
};

struct GemmPlan {
  bool library = false;  // if so, nothing else is set
  int tile = 0;          // as in Cut
  Tile shape{};
  int feature_tiles = 0;
  int row_tiles = 0;
  int segments = 0;
  bool split = false;
  std::size_t partial_bytes = 0;  // of the workspace

  // It is split only if it can be: there are segments, and the workspace holds their sums.
  static GemmPlan of(const GemmProblem& problem, Cut cut, const Tile& shape, int segments);

  Cut cut() const { return {tile, split}; }
  bool by_wgmma() const { return tile == Cut::kWgmma; }
  int tiles() const { return feature_tiles * row_tiles; }
  int blocks() const { return tiles() * (split ? segments : 1); }
  std::string describe() const;
};

GemmPlan plan_gemm(const GemmProblem& problem);

}  // namespace sluice::kernels::cuda
