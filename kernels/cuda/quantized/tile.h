// The tiles of quantized products, and what they hold in shared memory.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/linear/tile.h"
#include "kernels/cuda/quantized/layout.h"

namespace sluice::kernels::cuda {

// A block takes four panels. Fewer would spend more on reading the input from L2 than on the
// weight, whose slices are up to eight times smaller than those of a 16-bit one.
inline constexpr int kTilePanels = 4;
inline constexpr int kTileFeatures = kTilePanels * kPanelFeatures;

// The first two are bound by bandwidth. Scaling the sums of each group takes a third set of
// accumulators, for which the last has no room. Only those products need the one before it.
inline constexpr std::array kPanelTiles = {
    Tile{kTileFeatures, 8, kTilePanels, 1, 6, 4},
    Tile{kTileFeatures, 32, kTilePanels, 1, 5, 2},
    Tile{kTileFeatures, 64, kTilePanels, 2, 4, 1},
    Tile{kTileFeatures, 128, kTilePanels, 2, 4, 1},
};
inline constexpr int kLargestGroupedTile = 2;
inline constexpr int kLargestTile = 3;

// By wgmma, decoded products take kWgmmaTile. FP8 has three sets of accumulators, and so fewer
// rows.
inline constexpr Tile kFp8WgmmaTile{kTileFeatures, 96, 8, 2, 10, 1};

// Of a slice, for one panel: the records of up to four groups, and that of their super-group.
inline constexpr int kMaxRecordBytes = 4 * 256 + 128;

// Inputs of 8 or 4 bits have this much for the scales of each row's slice: an f32 for each half, or
// for block-scaled mma, a byte for each group.
inline constexpr int kInputScaleBytes = 8;

// A stage holds one slice: the inputs and their scales, and then for each panel its codes, the
// records of its groups and that of its super-group.
constexpr int input_line_bytes(int operand_bits) { return kSliceCols * operand_bits / 8; }

constexpr int staged_input_bytes(const Tile& tile, int operand_bits) {
  return tile.rows * (input_line_bytes(operand_bits) + (operand_bits < 16 ? kInputScaleBytes : 0));
}

constexpr int staged_panel_bytes(const PanelLayout& layout) {
  return layout.slice_bytes() + layout.slice_records * layout.record_bytes + layout.super_bytes;
}

constexpr int stages_of(const Tile& tile, int operand_bits) {
  constexpr int kLargestPanel = kPanelFeatures * kSliceCols + kMaxRecordBytes;
  const int largest = staged_input_bytes(tile, operand_bits) + kTilePanels * kLargestPanel;
  return std::min(tile.stages, kMaxSharedBytes / largest);
}

constexpr int ring_bytes(const Tile& tile, const PanelLayout& layout) {
  return stages_of(tile, layout.operand_bits) *
         (staged_input_bytes(tile, layout.operand_bits) + kTilePanels * staged_panel_bytes(layout));
}

}  // namespace sluice::kernels::cuda
