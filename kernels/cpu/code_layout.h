// How the CPU stores quantized weights. Strips are those of layout.h, but each holds:
//
//   for each chunk of 256 inputs:  super-scales, super-minimums   a line of f16 each
//                                  for each group: scales, offsets   a line each
//                                  for each block of 32 inputs: its planes of codes
//   the row factors, a line of f32
//   the outliers, a line each
//
// A line of codes has 32 rows by 4 inputs, a byte each. A block's eight lines are cut into planes
// of 8, 4, 2 or 1 bits, top bits first, and in a plane of w bits 8 / w lines share each byte. So
// any width is stored with no waste, and one load, a shift and a mask give a vector of codes.
#pragma once

#include <algorithm>

#include "kernels/cpu/layout.h"

namespace sluice::kernels::cpu {

inline constexpr int kChunkInputs = kSuperGroup;
inline constexpr int kBlockInputs = 32;
inline constexpr int kBlockLines = 8;
inline constexpr int kCodeLineBytes = 4 * kStripRows;

// Where the plane of `width` bits of a `bits`-wide code lies. It exists if `bits & width`.
struct Plane {
  int bits;
  int width;

  constexpr int lowest_bit() const { return bits & (width - 1); }
  constexpr int offset(int line) const {
    return ((bits & ~(2 * width - 1)) + line * width / 8) * kCodeLineBytes;
  }
  constexpr int shift(int line) const { return line * width % 8; }
  constexpr std::uint32_t mask() const { return 0x01010101U * ((1U << width) - 1); }
};

// Of a group's lines of scales and offsets.
constexpr int group_bytes(ScaleType scale, Offset offset) {
  const int size = static_cast<int>(size_of(scale));
  return kStripRows *
         (size + (offset == Offset::kMinimum ? size : 0) + (offset == Offset::kZeroPoint ? 1 : 0));
}

struct CodeLayout {
  explicit CodeLayout(const WeightShape& shape)
      : format(shape.quantization ? *shape.quantization : Quantization{}),
        inputs(round_up(format.coded(shape.cols), kBlockInputs)),
        group(1 << __builtin_ctz(format.group | kChunkInputs)),
        outlier_lines(round_up(format.outliers, kLanes)),
        outlier_type(size_of(shape.type) == 2 ? shape.type : DType::kF32) {}

  int scale_bytes() const { return kStripRows * static_cast<int>(size_of(format.scale)); }
  int group_bytes() const { return cpu::group_bytes(format.scale, format.offset); }
  int block_bytes() const { return format.code.bits * kCodeLineBytes; }

  int group_of(int input) const { return input >> __builtin_ctz(group); }
  int groups_in(int count) const { return group_of(count + group - 1); }

  // Within a chunk of `count` inputs.
  int groups_offset() const { return format.super_scales ? levels() * 2 * kStripRows : 0; }
  int blocks_offset(int count) const {
    return round_up(groups_offset() + groups_in(count) * group_bytes(), 64);
  }
  int chunk_bytes(int count = kChunkInputs) const {
    return count == 0 ? 0 : blocks_offset(count) + count / kBlockInputs * block_bytes();
  }
  int chunk_inputs(int first) const { return std::min(kChunkInputs, inputs - first); }

  // Within a strip.
  int factors_offset() const {
    return inputs / kChunkInputs * chunk_bytes() + chunk_bytes(inputs % kChunkInputs);
  }
  int outliers_offset() const {
    return factors_offset() + (format.row_factors ? kCodeLineBytes : 0);
  }
  std::size_t strip_bytes() const {
    return outliers_offset() + outlier_lines * kStripRows * size_of(outlier_type);
  }

  // Whether products are summed as integers. If not, both sides are widened to f32.
  bool sums_integers() const {
    return format.activations && format.activations->code != kE4M3 && format.code != kE4M3;
  }
  // The inputs of one integer sum. The sums are exact, so an instruction set may form them as it
  // likes; they are scaled and added in order, so changing this changes the bits of results.
  int span() const {
    const bool short_groups = group == 16 || format.activations->group % 32 != 0;
    return short_groups || format.code == kE2M1 || format.code.bits == 5 ? 16 : 32;
  }

  Quantization format;
  int inputs;  // the coded ones, padded
  int group;   // a power of two: a scale whose group is longer than a chunk, or straddles two, is
               // repeated
  int outlier_lines;
  DType outlier_type;

 private:
  int levels() const { return format.offset == Offset::kMinimum ? 2 : 1; }
};

// The floats that any weight's packed copy of a row of inputs has room in.
constexpr int packed_inputs(int cols) { return round_up(cols, kLanes) + kBlockInputs + kLanes; }

}  // namespace sluice::kernels::cpu
