// For any other processor: the same bits, slowly.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/dtype.h"

namespace sluice::kernels::cpu::portable {

inline constexpr int kWidth = 4;
inline constexpr int kRegisters = 8;
inline constexpr int kReadStreams = 1;
using Reg = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));

inline Reg splat(float value) { return Reg{value, value, value, value}; }

inline Reg fma(Reg a, Reg b, Reg c) {
  for (int i = 0; i < kWidth; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
}

inline Reg load_f16(const std::uint16_t* from) {
  Reg value{};
  for (int i = 0; i < kWidth; ++i) value[i] = f16_to_float(from[i]);
  return value;
}

inline void store_f16(std::uint16_t* to, Reg value) {
  for (int i = 0; i < kWidth; ++i) to[i] = float_to_f16(value[i]);
}

inline Bits load_s8(const void* from) {
  Bits value{};
  for (int i = 0; i < kWidth; ++i) value[i] = int{static_cast<const std::int8_t*>(from)[i]};
  return value;
}

[[gnu::noinline]] inline Bits look_up(const void* table, Bits indices) {
  auto bytes = __builtin_bit_cast(std::array<std::uint8_t, sizeof(Bits)>, indices);
  for (std::uint8_t& byte : bytes) byte = static_cast<const std::uint8_t*>(table)[byte];
  return __builtin_bit_cast(Bits, bytes);
}

template <class Element>
[[gnu::noinline]] Bits add_products(Bits sum, Bits a, Bits b) {
  using Elements = std::array<Element, sizeof(Bits) / sizeof(Element)>;
  const auto x = __builtin_bit_cast(Elements, a);
  const auto y = __builtin_bit_cast(Elements, b);
  for (std::size_t i = 0; i < x.size(); ++i) sum[i * kWidth / x.size()] += x[i] * y[i];
  return sum;
}

inline Bits add_word_products(Bits sum, Bits a, Bits b) {
  return add_products<std::int16_t>(sum, a, b);
}

inline constexpr int kLargestByte = 127;
inline constexpr int kByteSumLimit = 1 << 23;

inline std::uint32_t byte_start(int front, int back) { return front + back; }

inline Bits add_byte_products(Bits sum, Bits codes, Bits inputs) {
  return add_products<std::int8_t>(sum, codes, inputs);
}

inline Bits byte_sum(Bits sum) { return sum; }

}  // namespace sluice::kernels::cpu::portable
