// The kernels around cuBLASLt's block-scaled products, as the host sees them.
#pragma once

#include <cstddef>

#include "kernels/cuda/quantized/kernels.h"

namespace sluice::kernels::cuda {

// NVFP4 or MXFP8 as cuBLASLt takes it. A line is a feature of a weight, or a row of an input. Codes
// are row-major, with the low nibble first. Scales are a row-major matrix of tiles, each for four
// groups of 128 lines, and what the tiles have to spare must be zero.
struct TiledMatrix {
  static constexpr int kTileLines = 128;
  static constexpr int kTileGroups = 4;

  int bits;  // of a code
  int slices;
  int lines;
  std::byte* codes = nullptr;
  std::byte* scales = nullptr;

  constexpr int pitch() const { return slices * kSliceCols / 8 * bits; }
  constexpr int slice_groups() const { return bits == 4 ? 4 : 2; }
  constexpr int tiles_down() const { return (lines + kTileLines - 1) / kTileLines; }
  constexpr int tiles_across() const {
    return (slices * slice_groups() + kTileGroups - 1) / kTileGroups;
  }
  constexpr int padded_slices() const { return tiles_across() * kTileGroups / slice_groups(); }

  constexpr std::size_t code_bytes() const { return std::size_t{1} * lines * pitch(); }
  constexpr std::size_t scale_bytes() const {
    return std::size_t{kTileLines} * kTileGroups * tiles_down() * tiles_across();
  }
  constexpr int scale_offset(int line, int group) const {
    const int tile = line / kTileLines * tiles_across() + group / kTileGroups;
    return tile * kTileLines * kTileGroups + line % 32 * 16 + line % kTileLines / 32 * 4 +
           group % kTileGroups;
  }
};

// In both kernels that make one, a thread takes a slice of a line, and the grid covers every tile.
inline constexpr int kRepackSlices = 8;
inline constexpr int kRepackLines = 32;

// Of a weight that is laid out for Method::kDecoded.
struct RepackWeightParams {
  QuantizedWeight weight;
  int first_feature;
  TiledMatrix out;
};

auto repack_weight_kernel() -> void (*)(RepackWeightParams);

// Of an operand for block-scaled mma. Its codes may be those of `out`.
struct RepackInputParams {
  Operand in;
  const int* rows;
  TiledMatrix out;
};

auto repack_input_kernel() -> void (*)(RepackInputParams);

// For sums that lack only their factors, and whose columns are a band of the weight's features.
struct RescaleBandParams {
  RescaleParams rescale;
  int first_feature;
};

auto rescale_band_kernel() -> void (*)(RescaleBandParams);

}  // namespace sluice::kernels::cuda
