// For Skylake's servers, which lack VNNI. Integer products are those of AVX2, twice as wide.
#pragma once

#include "kernels/cpu/simd/avx512_base.h"

namespace sluice::kernels::cpu::avx512bw {

inline Bits in_order(Bits sum) {
#ifdef __AVX512F__  // and not its emulation
  asm volatile("" : "+v"(sum));
#endif
  return sum;
}

inline constexpr int kReadStreams = 1;

inline Bits add_word_products(Bits sum, Bits a, Bits b) {
  return in_order(sum + lanes(_mm512_madd_epi16(raw(a), raw(b))));
}

inline constexpr int kLargestByte = 255;
inline constexpr int kByteSumLimit = 512;

inline std::uint32_t byte_start(int front, int back) {
  return static_cast<std::uint32_t>(-back) << 16 | static_cast<std::uint16_t>(-front);
}

inline Bits add_byte_products(Bits sum, Bits codes, Bits inputs) {
  return in_order(lanes(_mm512_sub_epi16(raw(sum), _mm512_maddubs_epi16(raw(codes), raw(inputs)))));
}

inline Bits byte_sum(Bits sum) { return lanes(_mm512_madd_epi16(raw(sum), _mm512_set1_epi16(-1))); }

}  // namespace sluice::kernels::cpu::avx512bw
