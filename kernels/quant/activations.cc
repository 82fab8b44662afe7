#include "kernels/quant/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sluice::kernels {
namespace {

float peak_of(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

float power_of_two_below(float value, std::uint32_t carry = 0) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + carry) & 0x7f800000);
}

}  // namespace

float global_scale(const ActivationFormat& format, float token_peak) {
  if (format.scale != ScaleType::kF8) return 1;
  if (format.fixed_scale > 0) return format.fixed_scale;
  return token_peak / (kE4M3.largest() * format.code.largest());
}

float group_scale(const ActivationFormat& format, float group_peak, float global) {
  const CodeType& code = format.code;
  switch (format.scale) {
    case ScaleType::kF8:
      return global * kE4M3.value(kE4M3.nearest(group_peak / code.largest() / global));
    case ScaleType::kE8M0:
      // The carry rounds a significand of 1.75 or more up.
      return power_of_two_below(group_peak, 1 << 21) / power_of_two_below(code.largest());
    default:
      if (format.fixed_scale > 0) return format.fixed_scale;
      // An integer's range ends on a tie. Staying just inside it keeps the last bit of the peak
      // from deciding its code.
      return group_peak /
             (code.is_integer() ? (code.largest() + 0.5F) * (1 - 0x1p-16F) : code.largest());
  }
}

void round_activations(const ActivationFormat& format, std::span<float> token) {
  const float global = global_scale(format, peak_of(token));
  const std::size_t size = format.group == 0 ? token.size() : format.group;
  for (std::size_t first = 0; first < token.size(); first += size) {
    const std::span<float> group = token.subspan(first, std::min(size, token.size() - first));
    const float scale = group_scale(format, peak_of(group), global);
    for (float& x : group) x = scale * format.code.value(format.code.nearest(x / scale));
  }
}

void rotate(std::span<float> values, int block) {
  for (std::size_t gap = 1; gap < static_cast<std::size_t>(block); gap *= 2) {
    for (std::size_t first = 0; first < values.size(); first += 2 * gap) {
      for (std::size_t i = first; i < first + gap; ++i) {
        const float sum = values[i] + values[i + gap];
        values[i + gap] = values[i] - values[i + gap];
        values[i] = sum;
      }
    }
  }
  const float gain = 1 / std::sqrt(static_cast<float>(block));
  for (float& value : values) value *= gain;
}

}  // namespace sluice::kernels
