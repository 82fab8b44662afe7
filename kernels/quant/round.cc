#include "kernels/quant/round.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "kernels/quant/activations.h"

namespace sluice::kernels {
namespace {

// Always includes 0.
struct Range {
  float low = 0;
  float high = 0;

  explicit Range(std::span<const float> values) {
    for (const float value : values) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  float peak() const { return std::max(-low, high); }
};

float ideal_scale(const Quantization& format, const Range& range) {
  const CodeType& code = format.code;
  if (format.offset != Offset::kNone) {
    return (range.high - range.low) / (code.largest() - code.lowest());
  }
  return group_scale({code, 0, format.scale == ScaleType::kE8M0 ? format.scale : ScaleType::kF32},
                     range.peak(), 1);
}

// Divides each `count` values by an f16 that brings the largest of them to 127.
void take_out_super_scales(std::span<float> values, std::size_t count, std::span<float> supers) {
  for (std::size_t index = 0; index < supers.size(); ++index) {
    const std::span<float> part =
        values.subspan(index * count, std::min(count, values.size() - index * count));
    supers[index] = rounded_scale(ScaleType::kF16, Range(part).peak() / 127);
    for (float& value : part) value = supers[index] == 0 ? 0 : value / supers[index];
  }
}

}  // namespace

void round_row(const Quantization& format, std::span<const float> weights,
               const QuantizedRow& out) {
  const CodeType code = format.code;
  const std::size_t size = format.group_size(static_cast<int>(weights.size()));
  const auto group_at = [&](std::size_t group) {
    return weights.subspan(group * size, std::min(size, out.codes.size() - group * size));
  };
  std::ranges::copy(weights.last(format.outliers), out.outliers.begin());

  float factor = 1;
  if (format.row_factors) {
    const float largest_scale = format.scale == ScaleType::kF8 ? kE4M3.largest() : 1;
    const float peak = Range(weights.first(out.codes.size())).peak();
    if (peak > 0) factor = peak / (largest_scale * code.largest());
    out.factor[0] = factor;
  }
  for (std::size_t group = 0; group < out.scales.size(); ++group) {
    const Range range(group_at(group));
    out.scales[group] = ideal_scale(format, range) / factor;
    if (format.offset != Offset::kNone) out.offsets[group] = range.low / factor;
  }
  take_out_super_scales(out.scales, kSuperGroup / size, out.super_scales);
  take_out_super_scales(out.offsets, kSuperGroup / size, out.super_minimums);

  for (std::size_t group = 0; group < out.scales.size(); ++group) {
    const auto times_super = [&](float value, std::span<const float> supers) {
      return value * factor * (supers.empty() ? 1 : supers[group * size / kSuperGroup]);
    };
    out.scales[group] = rounded_scale(format.scale, out.scales[group]);
    const float scale = times_super(out.scales[group], out.super_scales);
    const float inverse = scale == 0 ? 0 : 1 / scale;
    float shift = 0;  // the value of a weight of 0
    if (format.offset == Offset::kZeroPoint) {
      shift = code.value(code.nearest(code.lowest() - out.offsets[group] * factor * inverse));
      out.offsets[group] = shift;
    } else if (format.offset == Offset::kMinimum) {
      out.offsets[group] = rounded_scale(format.scale, out.offsets[group]);
      shift = code.lowest() - times_super(out.offsets[group], out.super_minimums) * inverse;
    }
    code.nearest(group_at(group), inverse, shift, &out.codes[group * size]);
  }
}

WeightSource rounded(const WeightSource& source, const Quantization& format,
                     std::span<const std::int32_t> order) {
  SLUICE_CHECK(!source.shape.quantization);
  format.validate(source.shape.cols);
  WeightShape shape = source.shape;
  shape.quantization = format;
  const auto read = [&source, shape, order](int first_row, std::span<std::byte> out) {
    const Quantization& to = *shape.quantization;
    const std::size_t rows = out.size() / shape.row_bytes();
    std::vector<std::byte> stored(rows * source.shape.row_bytes());
    source.read(first_row, stored);
    std::vector<float> plain(shape.cols);
    std::vector<float> ordered(order.size());
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t bytes = source.shape.row_bytes();
      decode(shape.type, std::span(stored).subspan(row * bytes, bytes), plain);
      if (!std::ranges::all_of(plain, [](float weight) { return std::isfinite(weight); })) {
        throw Error("a weight is not finite, so it cannot be quantized");
      }
      std::ranges::transform(order, ordered.begin(), [&](int input) { return plain[input]; });
      const std::span<float> weights = order.empty() ? plain : ordered;
      if (to.rotation > 0) rotate(weights.first(to.coded(shape.cols)), to.rotation);
      round_row(to, weights, {to, shape.cols, &out[row * shape.row_bytes()]});
    }
  };
  return {shape, read, source.bias, {.order = order}};
}

}  // namespace sluice::kernels
