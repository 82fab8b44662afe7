#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/quant/format.h"

namespace sluice::kernels {

// One row of a quantized weight on its way from a checkpoint to a device, with a byte for each code
// and a float for all else. Every such float is exactly a value of the type that the format names.
// Fields that the format lacks are empty.
struct QuantizedRow {
  std::span<float> factor;
  std::span<float> scales;
  std::span<float> offsets;  // zero points or minimums
  std::span<float> super_scales;
  std::span<float> super_minimums;
  std::span<float> outliers;  // the device rounds them to 16 bits
  std::span<std::uint8_t> codes;

  // A view of bytes(format, cols) at `data`, which is aligned for floats.
  QuantizedRow(const Quantization& format, int cols, std::byte* data);
  static std::size_t bytes(const Quantization& format, int cols);

  // Fills `out`, which has an element for each column, with the weights that the row stands for.
  void dequantize(const Quantization& format, std::span<double> out) const;
};

}  // namespace sluice::kernels
