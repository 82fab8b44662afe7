// Stands in for the real header, so that the AVX-512 routines can be tested on an AVX2 processor.
// NOLINTBEGIN: the names are Intel's.
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sub.h>

// Inlined into every unrolled tile, the emulated integer products take many minutes to compile.
template <auto Function, class... Vectors>
[[gnu::noinline]] simde__m512i out_of_line(Vectors... vectors) {
  return Function(vectors...);
}

#define _mm512_set1_ps simde_mm512_set1_ps
#define _mm512_set1_epi16 simde_mm512_set1_epi16
#define _mm512_sub_epi16 out_of_line<simde_mm512_sub_epi16>
#define _mm512_madd_epi16 out_of_line<simde_mm512_madd_epi16>
#define _mm512_maddubs_epi16 out_of_line<simde_mm512_maddubs_epi16>
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_dpbusd_epi32 out_of_line<simde_mm512_dpbusd_epi32>
#define _mm512_dpwssd_epi32 out_of_line<simde_mm512_dpwssd_epi32>
#define _mm512_shuffle_epi8 out_of_line<simde_mm512_shuffle_epi8>
#define _mm512_maskz_broadcast_i32x4 simde_mm512_maskz_broadcast_i32x4

// Debian's SIMDe lacks these conversions, which work on each half alike. The mask must be full.
#undef _mm512_maskz_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtph_ps(mask, bits) widen_by_halves(bits)
#define _mm512_maskz_cvtps_ph(mask, values, rounding) narrow_by_halves<rounding>(values)
#define _mm512_maskz_cvtepi8_epi32(mask, bytes) extend_by_halves(bytes)

inline simde__m512i extend_by_halves(__m128i bytes) {
  simde__m512i_private values;
  values.m256i[0] = _mm256_cvtepi8_epi32(bytes);
  values.m256i[1] = _mm256_cvtepi8_epi32(_mm_srli_si128(bytes, 8));
  return simde__m512i_from_private(values);
}

inline simde__m512 widen_by_halves(__m256i bits) {
  simde__m512_private values;
  values.m256[0] = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 0));
  values.m256[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1));
  return simde__m512_from_private(values);
}

template <int Rounding>
__m256i narrow_by_halves(simde__m512 values) {
  const simde__m512_private halves = simde__m512_to_private(values);
  return _mm256_set_m128i(_mm256_cvtps_ph(halves.m256[1], Rounding),
                          _mm256_cvtps_ph(halves.m256[0], Rounding));
}
// NOLINTEND
