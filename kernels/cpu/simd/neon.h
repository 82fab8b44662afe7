#pragma once

#include <arm_neon.h>

#include <cstdint>

namespace sluice::kernels::cpu::neon {

inline constexpr int kWidth = 4;
inline constexpr int kRegisters = 32;
using Reg = float __attribute__((vector_size(16)));

inline Reg splat(float value) { return vdupq_n_f32(value); }
inline Reg fma(Reg a, Reg b, Reg c) { return vfmaq_f32(c, a, b); }

inline Reg load_f16(const std::uint16_t* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

inline void store_f16(std::uint16_t* to, Reg value) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
}

}  // namespace sluice::kernels::cpu::neon
