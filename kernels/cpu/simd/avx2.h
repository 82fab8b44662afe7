#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sluice::kernels::cpu::avx2 {

inline constexpr int kWidth = 8;
inline constexpr int kRegisters = 16;
inline constexpr int kReadStreams = 1;
using Reg = float __attribute__((vector_size(32)));
using Bits = std::uint32_t __attribute__((vector_size(32)));

inline Reg splat(float value) { return _mm256_set1_ps(value); }
inline Reg fma(Reg a, Reg b, Reg c) { return _mm256_fmadd_ps(a, b, c); }

inline Reg load_f16(const std::uint16_t* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

inline void store_f16(std::uint16_t* to, Reg value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

inline __m256i raw(Bits bits) { return __builtin_bit_cast(__m256i, bits); }
inline Bits lanes(__m256i bits) { return __builtin_bit_cast(Bits, bits); }

inline Bits load_s8(const void* from) {
  return lanes(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}

inline Bits look_up(const void* table, Bits indices) {
  const __m128i entries = _mm_loadu_si128(static_cast<const __m128i*>(table));
  return lanes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), raw(indices)));
}

// Stops the compiler from regrouping a chain of integer sums, which spills every register.
inline Bits in_order(Bits sum) {
  asm volatile("" : "+x"(sum));
  return sum;
}

inline Bits add_word_products(Bits sum, Bits a, Bits b) {
  return in_order(sum + lanes(_mm256_madd_epi16(raw(a), raw(b))));
}

// A lane keeps two int16 sums, each of half of the products. They may wrap on the way, and are
// negated, since the one result of 32768 fits only that way.
inline constexpr int kLargestByte = 255;
inline constexpr int kByteSumLimit = 512;

inline std::uint32_t byte_start(int front, int back) {
  return static_cast<std::uint32_t>(-back) << 16 | static_cast<std::uint16_t>(-front);
}

inline Bits add_byte_products(Bits sum, Bits codes, Bits inputs) {
  return in_order(lanes(_mm256_sub_epi16(raw(sum), _mm256_maddubs_epi16(raw(codes), raw(inputs)))));
}

inline Bits byte_sum(Bits sum) { return lanes(_mm256_madd_epi16(raw(sum), _mm256_set1_epi16(-1))); }

}  // namespace sluice::kernels::cpu::avx2
