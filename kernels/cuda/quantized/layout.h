// How a quantized weight lies in device memory: the codes of every panel, and then a table for
// each. A panel is the 32 features that one warp multiplies, as two strips of 16. Features are in
// the order of WeightLayout, and columns come in its slices of 64.
//
// Codes are in fragment order, after MARLIN. Of a strip's slice, lane 4g + t needs eight quads of
// four codes: quad 4r + s belongs to feature g + 8r, and column_of() names its columns. After
// TC-FPx, codes are cut into planes of 8, 4, 2 and 1 bits, so that any width is read as whole
// aligned words, from which a shift and a mask give a quad with a byte for each code.
//
// A table holds, in turn:
//   a record for each group         scales, then any zero points or minimums
//   a record for each super-group   f16 scales, then any for the minimums
//   exponents                       an E8M0 for each feature that exceeds all of its scales
//   factors                         f32
//   outliers                        16-bit fragments
// Each list of 32 values is ordered by entry_of(), so that a lane loads its four at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/tile.h"
#include "kernels/quant/format.h"

namespace sluice::kernels::cuda {

inline constexpr int kPanelFeatures = 32;
inline constexpr int kPanelStrips = 2;
inline constexpr int kLaneQuads = 8;
inline constexpr int kOutlierStep = 16;  // columns
// Keeps s32 sums from overflowing, and Divider exact.
inline constexpr int kMaxQuantizedCols = 1 << 16;

// Divides a column by a constant, with one multiplication.
struct Divider {
  std::uint32_t inverse = 0;

  // By 0, every quotient is 0.
  static constexpr Divider by(int divisor) {
    if (divisor == 0 || divisor >= kMaxQuantizedCols) return {};
    return {0xffffffffU / divisor + 1};
  }
  constexpr int operator()(unsigned col) const {
    return static_cast<int>(std::uint64_t{col} * inverse >> 32);
  }
};

// Some bits of every code of a strip's slice. Wider planes come first, and hold the lower bits.
struct Plane {
  int width;
  int first_bit;

  // Codes have such a plane if `code_bits & width`.
  static constexpr Plane of(int code_bits, int width) { return {width, code_bits & -(2 * width)}; }

  // Of the word that holds `quad`. A lane's words are adjacent, up to the four of one load.
  constexpr int offset(int lane, int quad) const {
    const int word = quad * width / 8;
    return 128 * first_bit + word / 4 * 512 + lane * 4 * std::min(width, 4) + word % 4 * 4;
  }
  constexpr int shift(int quad) const { return quad * width % 8; }
  constexpr std::uint32_t mask() const { return 0x01010101U * ((1U << width) - 1); }
};

// Within a slice: the column of byte `byte` of lane 4g + t's quads `s` and 4 + s.
constexpr int column_of(int operand_bits, int t, int s, int byte) {
  if (operand_bits == 16) return 16 * s + 2 * t + byte / 2 * 8 + byte % 2;
  if (operand_bits == 8) return 16 * s + 4 * t + byte;
  return s / 2 * 32 + 8 * t + 2 * byte + s % 2;
}

constexpr int entry_of(int feature) { return feature % 8 * 4 + feature / 8; }

// Plain data, which kernels take as a parameter.
struct PanelLayout {
  static constexpr int kLineBytes = 64;

  CodeType code;
  ScaleType scale;
  Offset offset;
  bool has_factors;
  int operand_bits;  // of the Method
  int panels;
  int slices;
  int coded;  // columns
  int outliers;
  Divider group_of;

  // Within a panel's codes. Lines are adjacent, unless each is part of a feature's own row.
  int slice_stride;
  int line_stride;

  // Within a table.
  int offsets_at;  // in a group's record
  int record_bytes;
  int slice_records;  // the most that one slice needs
  int supers_at;
  int super_bytes;  // of one record, or 0
  int exponents_at;
  int factors_at;
  int outliers_at;
  int table_bytes;

  constexpr int strip_bytes() const { return 128 * code.bits; }
  constexpr int slice_bytes() const { return kPanelStrips * strip_bytes(); }
  constexpr std::size_t panel_bytes() const { return std::size_t{1} * slices * slice_bytes(); }
  constexpr std::size_t code_bytes() const { return panels * panel_bytes(); }
  constexpr std::size_t bytes() const {
    return code_bytes() + std::size_t{1} * panels * table_bytes;
  }
  constexpr int outlier_steps() const { return (outliers + kOutlierStep - 1) / kOutlierStep; }
  // Zero points are kept as codes, in nibbles where they fit.
  constexpr bool has_narrow_zeros() const { return code.bits <= 4; }

  constexpr int code_offset(int slice, int byte) const {
    return slice * slice_stride + byte / kLineBytes * line_stride + byte % kLineBytes;
  }
  // Lane 4g + t takes columns 4t to 4t + 3 of a step, which lets it load their inputs at once.
  constexpr int outlier_offset(int feature, int outlier) const {
    const int fragment = outlier / kOutlierStep * kPanelStrips + feature / 16;
    const int lane = feature % 8 * 4 + outlier % kOutlierStep / 4;
    const int word = outlier % 4 / 2 * 2 + feature % 16 / 8;
    return outliers_at + (fragment * 32 + lane) * 16 + word * 4 + outlier % 2 * 2;
  }
};

}  // namespace sluice::kernels::cuda
