#include "kernels/dtype.h"

#include <cmath>
#include <cstring>

#include "base/error.h"

namespace sluice::kernels {
namespace {

constexpr std::uint32_t kInfinity = 0x7f800000;
constexpr std::uint32_t kF16Rebias = (127 - 15) << 23;

std::uint32_t shift_right_to_even(std::uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

}  // namespace

std::string_view name_of(DType type) {
  switch (type) {
    case DType::kBF16: return "bf16";
    case DType::kF16: return "f16";
    case DType::kF32: break;
  }
  return "f32";
}

float f16_to_float(std::uint16_t bits) {
  const std::uint32_t rest = bits & 0x7fffU;
  const float magnitude = rest < 0x400    ? static_cast<float>(rest) * 0x1p-24F
                          : rest < 0x7c00 ? std::bit_cast<float>((rest << 13) + kF16Rebias)
                                          : std::bit_cast<float>(rest << 13 | kInfinity);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::uint16_t float_to_f16(float value) {
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  if (magnitude < 0x1p-14F) {
    // Floats near 0.5 are spaced as f16's subnormals are, so the addition does the rounding.
    return sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7ff);
  }
  return sign | shift_right_to_even(std::bit_cast<std::uint32_t>(magnitude) - kF16Rebias, 13);
}

float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::uint16_t float_to_bf16(float value) {
  return std::isnan(value) ? 0x7fc0 : shift_right_to_even(std::bit_cast<std::uint32_t>(value), 16);
}

void decode(DType type, std::span<const std::byte> in, std::span<float> out) {
  SLUICE_CHECK(in.size() == out.size() * size_of(type));
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (type == DType::kF32) {
      std::memcpy(&out[i], &in[4 * i], 4);
    } else {
      std::uint16_t bits = 0;
      std::memcpy(&bits, &in[2 * i], 2);
      out[i] = type == DType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
    }
  }
}

void encode(DType type, std::span<const float> in, std::span<std::byte> out) {
  SLUICE_CHECK(out.size() == in.size() * size_of(type));
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (type == DType::kF32) {
      std::memcpy(&out[4 * i], &in[i], 4);
    } else {
      const std::uint16_t bits = type == DType::kF16 ? float_to_f16(in[i]) : float_to_bf16(in[i]);
      std::memcpy(&out[2 * i], &bits, 2);
    }
  }
}

}  // namespace sluice::kernels
