// For any other processor: the same bits, slowly.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/dtype.h"

namespace sluice::kernels::cpu::portable {

inline constexpr int kWidth = 4;
inline constexpr int kRegisters = 8;
using Reg = float __attribute__((vector_size(16)));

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

}  // namespace sluice::kernels::cpu::portable
