#include "kernels/quant/row.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/types.h"

namespace sluice::kernels {
namespace {

// In the order of the fields.
std::array<int, 6> float_counts(const Quantization& format, int cols) {
  return {format.row_factors ? 1 : 0,
          format.groups(cols),
          format.offset == Offset::kNone ? 0 : format.groups(cols),
          format.super_groups(cols),
          format.offset == Offset::kMinimum ? format.super_groups(cols) : 0,
          format.outliers};
}

}  // namespace

QuantizedRow::QuantizedRow(const Quantization& format, int cols, std::byte* data) {
  const std::array fields{&factor, &scales, &offsets, &super_scales, &super_minimums, &outliers};
  const std::array counts = float_counts(format, cols);
  auto* next = reinterpret_cast<float*>(data);
  for (std::size_t field = 0; field < fields.size(); next += counts[field++]) {
    *fields[field] = std::span(next, counts[field]);
  }
  codes = std::span(reinterpret_cast<std::uint8_t*>(next), format.coded(cols));
}

std::size_t QuantizedRow::bytes(const Quantization& format, int cols) {
  const std::array counts = float_counts(format, cols);
  return sizeof(float) * (std::reduce(counts.begin(), counts.end()) +
                          ceil_div<std::size_t>(format.coded(cols), sizeof(float)));
}

void QuantizedRow::dequantize(const Quantization& format, std::span<double> out) const {
  const auto entry = [](std::span<const float> values, std::size_t index) -> double {
    return values.empty() ? 1 : values[index];
  };
  const std::size_t group_size = format.group_size(static_cast<int>(out.size()));
  for (std::size_t col = 0; col < codes.size(); ++col) {
    const std::size_t group = col / group_size;
    const double scale = scales[group] * entry(super_scales, col / kSuperGroup);
    const double value = format.code.value(codes[col]);
    switch (format.offset) {
      case Offset::kNone: out[col] = scale * value; break;
      case Offset::kZeroPoint: out[col] = scale * (value - offsets[group]); break;
      case Offset::kMinimum:
        out[col] = scale * codes[col] + offsets[group] * entry(super_minimums, col / kSuperGroup);
    }
    out[col] *= entry(factor, 0);
  }
  std::ranges::copy(outliers, out.begin() + std::ssize(codes));
}

}  // namespace sluice::kernels
