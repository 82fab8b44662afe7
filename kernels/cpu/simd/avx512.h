#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sluice::kernels::cpu::avx512 {

inline constexpr int kWidth = 16;
inline constexpr int kRegisters = 32;
using Reg = float __attribute__((vector_size(64)));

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

}  // namespace sluice::kernels::cpu::avx512
