// Which tiles of a Job a block computes, and where their operands are.
#pragma once

#include <cstddef>

#include "base/types.h"
#include "kernels/cuda/linear/kernels.h"

namespace sluice::kernels::cuda {

// One tile, or one segment of it.
struct Share {
  const Groups& groups;
  int expert;
  int first_feature;
  int first_row;
  int end_row;  // may lie beyond the tile
  int first_segment;
  int end_segment;

  __device__ int rows() const { return end_row - first_row; }

  // The row of the input that the tile's `line` takes. Lines beyond the end repeat the last.
  __device__ int source(int line) const {
    const int row = min(first_row + line, end_row - 1);
    return groups.sources == nullptr ? row : __ldg(groups.sources + row);
  }

  // Turns a part of the first expert's weight into that of this one.
  template <class T>
  __device__ const T* own(const T* first) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(first) +
                                      expert * groups.expert_bytes);
  }
};

// Points `share` at a tile of `band`, where rows go before features.
template <class Tile>
__device__ __forceinline__ void place_in_band(Share& share, const Band& band, unsigned tile,
                                              unsigned feature_tiles) {
  const auto row_tiles = ceil_div<unsigned>(band.end_row - band.first_row, Tile::kRows);
  const unsigned within = tile - band.first_entry * feature_tiles;
  share.expert = band.expert;
  share.first_feature = within / row_tiles * Tile::kFeatures;
  share.first_row = band.first_row + within % row_tiles * Tile::kRows;
  share.end_row = band.end_row;
}

// The same for a grouped product, if it has such a tile.
template <class Tile>
__device__ __forceinline__ void place_in_list(Share& share, const Job& job, unsigned tile) {
  const auto feature_tiles = ceil_div<unsigned>(job.features, Tile::kFeatures);
  const int entry = tile / feature_tiles;
  if (entry >= job.groups.entries) return;
  const int4 words = __ldg(reinterpret_cast<const int4*>(job.groups.bands + entry));
  const Band band{words.x, words.y, words.z, words.w};
  if (band.first_row != band.end_row) place_in_band<Tile>(share, band, tile, feature_tiles);
}

// A split product's share has only that segment. It has no rows yet.
__device__ __forceinline__ Share segments_for(const Job& job, int segment) {
  const bool split = job.partials != nullptr;
  return {.groups = job.groups,
          .first_segment = split ? segment : 0,
          .end_segment = split ? segment + 1 : job.segments};
}

// See Job for the grid. The share has no rows if there is no such tile.
template <class Tile>
__device__ __forceinline__ Share share_of(const Job& job, unsigned tile) {
  const int z = blockIdx.z;
  Share share = segments_for(job, z);
  if (job.groups.bands == nullptr) {
    share.first_feature = blockIdx.y * Tile::kFeatures;
    share.first_row = ((job.partials != nullptr ? 0 : z * gridDim.x) + blockIdx.x) * Tile::kRows;
    share.end_row = __ldg(job.rows);
  } else {
    place_in_list<Tile>(share, job, tile);
  }
  return share;
}

}  // namespace sluice::kernels::cuda
