// What AVX-512 is with and without VNNI.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sluice::kernels::cpu::SLUICE_ISA {

inline constexpr int kWidth = 16;
inline constexpr int kRegisters = 32;
using Reg = float __attribute__((vector_size(64)));
using Bits = std::uint32_t __attribute__((vector_size(64)));

inline Reg splat(float value) { return _mm512_set1_ps(value); }
inline Reg fma(Reg a, Reg b, Reg c) { return _mm512_fmadd_ps(a, b, c); }

// The masked forms are the same instructions, without the undefined operand that GCC warns about.
inline Reg load_f16(const std::uint16_t* from) {
  return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

inline void store_f16(std::uint16_t* to, Reg value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
}

inline __m512i raw(Bits bits) { return __builtin_bit_cast(__m512i, bits); }
inline Bits lanes(__m512i bits) { return __builtin_bit_cast(Bits, bits); }

inline Bits load_s8(const void* from) {
  const __m128i bytes = _mm_loadu_si128(static_cast<const __m128i*>(from));
  return lanes(_mm512_maskz_cvtepi8_epi32(0xffff, bytes));
}

inline Bits look_up(const void* table, Bits indices) {
  const __m128i entries = _mm_loadu_si128(static_cast<const __m128i*>(table));
  return lanes(_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xffff, entries), raw(indices)));
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
