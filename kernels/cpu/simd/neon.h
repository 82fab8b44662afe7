#pragma once

#include <arm_neon.h>

#include <cstdint>

namespace sluice::kernels::cpu::neon {

inline constexpr int kWidth = 4;
inline constexpr int kRegisters = 32;
inline constexpr int kReadStreams = 1;
using Reg = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));

inline Reg splat(float value) { return vdupq_n_f32(value); }
inline Reg fma(Reg a, Reg b, Reg c) { return vfmaq_f32(c, a, b); }

inline Reg load_f16(const std::uint16_t* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

inline void store_f16(std::uint16_t* to, Reg value) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
}

inline Bits load_s8(const void* from) {
  std::int32_t bytes = 0;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  const int16x8_t words = vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(bytes)));
  return vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(words)));
}

inline Bits look_up(const void* table, Bits indices) {
  const uint8x16_t entries = vld1q_u8(static_cast<const std::uint8_t*>(table));
  return vreinterpretq_u32_u8(vqtbl1q_u8(entries, vreinterpretq_u8_u32(indices)));
}

inline Bits add_word_products(Bits sum, Bits a, Bits b) {
  const int16x8_t x = vreinterpretq_s16_u32(a);
  const int16x8_t y = vreinterpretq_s16_u32(b);
  const int32x4_t pairs =
      vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
  return vaddq_u32(sum, vreinterpretq_u32_s32(pairs));
}

inline constexpr int kLargestByte = 127;
inline constexpr int kByteSumLimit = 1 << 23;

inline std::uint32_t byte_start(int front, int back) { return front + back; }

inline Bits add_byte_products(Bits sum, Bits codes, Bits inputs) {
  return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sum), vreinterpretq_s8_u32(codes),
                                         vreinterpretq_s8_u32(inputs)));
}

inline Bits byte_sum(Bits sum) { return sum; }

}  // namespace sluice::kernels::cpu::neon
