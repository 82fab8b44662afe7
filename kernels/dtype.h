// The floating-point types that weights and caches are stored in.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sluice::kernels {

enum class DType : std::uint8_t { kBF16, kF16, kF32 };

constexpr std::size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }
std::string_view name_of(DType type);

inline constexpr float kLargestF16 = 65504;

// Narrowing rounds to the nearest, ties to even, as the hardware's conversions do.
float f16_to_float(std::uint16_t bits);
std::uint16_t float_to_f16(float value);
float bf16_to_float(std::uint16_t bits);
std::uint16_t float_to_bf16(float value);

// Between floats and their little-endian encoding as `type`.
void decode(DType type, std::span<const std::byte> in, std::span<float> out);
void encode(DType type, std::span<const float> in, std::span<std::byte> out);

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

}  // namespace sluice::kernels
