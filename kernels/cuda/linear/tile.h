#pragma once

#include <array>

namespace sluice::kernels::cuda {

// The columns that a GEMM consumes at a time: one 128-byte line of each row.
inline constexpr int kSliceCols = 64;

// sm_86, sm_89 and sm_120 allow a block no more.
inline constexpr int kMaxSharedBytes = 99 << 10;

// The part of a product that one block computes. Features take the 16 rows of an mma and the rows
// of the batch take its 8 columns, so that a few rows waste little.
struct Tile {
  int features;
  int rows;
  int feature_warps;
  int row_warps;
  int stages;         // slices held in shared memory
  int blocks_per_sm;  // that the register allocation must leave room for

  constexpr int threads() const { return 32 * feature_warps * row_warps; }
};

// The first three are bound by bandwidth. They are sized so that on an H100 every block of an 8B
// model's layer is resident at once, each with 20 KiB or more of weights in flight. The last is
// bound by the tensor cores.
inline constexpr std::array kTiles = {
    Tile{32, 8, 2, 1, 6, 7},
    Tile{64, 32, 2, 2, 4, 4},
    Tile{128, 64, 4, 2, 4, 2},
    Tile{128, 128, 2, 4, 3, 1},
};

// On sm_90 it takes the place of the largest tile. Half of its warps multiply; see wgmma.cuh.
inline constexpr Tile kWgmmaTile{128, 128, 8, 2, 5, 1};

}  // namespace sluice::kernels::cuda
