// The number types of 2 to 8 bits that quantized weights and activations are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace sluice::kernels {

// An integer in offset binary, whose value is its code less 2^(bits - 1), or a float with a sign,
// subnormals and no infinity.
struct CodeType {
  int bits = 0;
  int exponent_bits = 0;  // 0 for an integer

  constexpr bool is_integer() const { return exponent_bits == 0; }
  constexpr int mantissa_bits() const { return bits - 1 - exponent_bits; }
  constexpr int exponent_bias() const { return (1 << (exponent_bits - 1)) - 1; }
  // The sign bit of a float, and the code of an integer's 0.
  constexpr int top_bit() const { return 1 << (bits - 1); }

  // Every value is a whole number of steps. Not for E4M3's two NaNs.
  constexpr int steps(int code) const {
    if (is_integer()) return code - top_bit();
    const int exponent = (code & (top_bit() - 1)) >> mantissa_bits();
    const int hidden = 1 << mantissa_bits();
    const int mantissa = code & (hidden - 1);
    const int magnitude = exponent == 0 ? mantissa : (hidden + mantissa) << (exponent - 1);
    return code >= top_bit() ? -magnitude : magnitude;
  }
  constexpr float step() const {
    return is_integer() ? 1 : 2.0F / static_cast<float>(1 << (exponent_bias() + mantissa_bits()));
  }
  constexpr int largest_code() const {
    return is_integer() ? 2 * top_bit() - 1 : top_bit() - (bits == 8 ? 2 : 1);
  }
  constexpr float largest() const { return static_cast<float>(steps(largest_code())) * step(); }
  constexpr float lowest() const { return is_integer() ? -largest() - 1 : -largest(); }

  float value(std::uint8_t code) const;
  // Ties go to the even value, and what is out of range, to the end of the range.
  std::uint8_t nearest(float value) const;
  // out[i] = nearest(values[i] * scale + shift)
  void nearest(std::span<const float> values, float scale, float shift, std::uint8_t* out) const;
  std::string name() const;  // "int4", "e2m1"

  bool operator==(const CodeType&) const = default;
};

constexpr CodeType integer_code(int bits) { return {bits, 0}; }
inline constexpr CodeType kE2M1{4, 2};
inline constexpr CodeType kE2M3{6, 2};
inline constexpr CodeType kE3M2{6, 3};
inline constexpr CodeType kE4M3{8, 4};

}  // namespace sluice::kernels
