#include "kernels/quant/code.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace sluice::kernels {

float CodeType::value(std::uint8_t code) const {
  if (is_integer()) return static_cast<float>(steps(code));
  const int magnitude = code & (top_bit() - 1);
  if (magnitude > largest_code()) return std::numeric_limits<float>::quiet_NaN();
  return static_cast<float>(steps(magnitude)) * (code == magnitude ? step() : -step());
}

std::uint8_t CodeType::nearest(float value) const {
  // Adding this to a small float rounds it to a whole number, which is left in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const auto rounded = [&](float x) {
    return std::bit_cast<int>(x + kRounder) - std::bit_cast<int>(kRounder);
  };
  const float bounded = std::isnan(value) ? 0 : std::clamp(value, lowest(), largest());
  if (is_integer()) return rounded(bounded) + top_bit();

  // Each doubling past the subnormals and the first binade doubles the spacing.
  const float in_steps = std::abs(bounded) / step();
  const int doublings = std::max(0, (std::bit_cast<int>(in_steps) >> 23) - 127 - mantissa_bits());
  const int magnitude =
      (doublings << mantissa_bits()) + rounded(in_steps / static_cast<float>(1 << doublings));
  return magnitude | (std::signbit(bounded) ? top_bit() : 0);
}

[[gnu::flatten]] void CodeType::nearest(std::span<const float> values, float scale, float shift,
                                        std::uint8_t* out) const {
  const CodeType type = *this;  // which no store to `out` can change
  for (const float value : values) *out++ = type.nearest(value * scale + shift);
}

std::string CodeType::name() const {
  return is_integer() ? fmt::format("int{}", bits)
                      : fmt::format("e{}m{}", exponent_bits, mantissa_bits());
}

}  // namespace sluice::kernels
