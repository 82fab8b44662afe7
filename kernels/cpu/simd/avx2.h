#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sluice::kernels::cpu::avx2 {

inline constexpr int kWidth = 8;
inline constexpr int kRegisters = 16;
using Reg = float __attribute__((vector_size(32)));

inline Reg splat(float value) { return _mm256_set1_ps(value); }
inline Reg fma(Reg a, Reg b, Reg c) { return _mm256_fmadd_ps(a, b, c); }

inline Reg load_f16(const std::uint16_t* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

inline void store_f16(std::uint16_t* to, Reg value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace sluice::kernels::cpu::avx2
