// Floating-point formats and the rules that PTX adds to IEEE 754.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace sim {

// A GPU's f32 arithmetic yields one NaN, whatever went in.
inline float canonical(float value) {
  return std::isnan(value) ? std::bit_cast<float>(0x7fffffffU) : value;
}
inline double canonical(double value) { return value; }

inline float flush_to_zero(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

// To [0, 1], with 0 for a NaN.
template <class T>
T saturate(T value) {
  value = value > 0 ? value : 0;
  return value < 1 ? value : 1;
}

// A NaN loses to a number, and -0 is less than +0.
template <bool kLargest, class T>
T extreme(T a, T b) {
  const bool a_is_less = (a < b) | ((a == b) & (std::copysign(T{1}, a) < 0));
  const T chosen = a_is_less != kLargest ? a : b;
  const T unless_a = std::isnan(a) ? b : chosen;
  return canonical(std::isnan(b) ? a : unless_a);
}

// These two ignore the upper half of `bits`.
inline float from_bf16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float from_f16(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7fff;
  const std::uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  const auto subnormal =
      std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

// Of the low byte. It has no infinity, and a NaN of each sign.
inline float from_e4m3(std::uint32_t bits) {
  const std::uint32_t magnitude = (bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x7f) << 7;
  return from_f16((bits & 0x80) << 8 | magnitude) * 0x1p8F;
}

// These two round to the nearest, ties to even.
inline std::uint32_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline std::uint32_t to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffff;
  const std::uint32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, a float's last place is worth that of a subnormal f16.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000;
  const std::uint32_t rounded = magnitude < 113 << 23 ? subnormal : normal;
  return std::isnan(value) ? 0x7fff : (rounded < 0x7c00 ? rounded : 0x7c00) | (bits >> 16 & 0x8000);
}

// Rounds once, in the current rounding mode, to a value that the narrow format holds exactly.
template <bool kBrain>
float round_to_half(double value) {
  if (!std::isfinite(value) || value == 0) return static_cast<float>(value);
  constexpr int kFraction = kBrain ? 7 : 10;
  constexpr int kMaxExponent = kBrain ? 127 : 15;
  const int exponent = std::ilogb(value) < 1 - kMaxExponent ? 1 - kMaxExponent : std::ilogb(value);
  const double rounded =
      std::ldexp(std::nearbyint(std::ldexp(value, kFraction - exponent)), exponent - kFraction);
  const double largest = std::ldexp(2 - std::ldexp(1.0, -kFraction), kMaxExponent);
  if (std::fabs(rounded) <= largest) return static_cast<float>(rounded);
  const bool rounds_outward = std::nearbyint(std::copysign(0.75, value)) != 0;
  return static_cast<float>(std::copysign(rounds_outward ? HUGE_VAL : largest, value));
}

}  // namespace sim
