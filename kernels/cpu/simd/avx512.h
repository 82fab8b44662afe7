#pragma once

#include "kernels/cpu/simd/avx512_base.h"

namespace sluice::kernels::cpu::avx512 {

// Ice Lake reads 26 GB/s on two cores from one page at a time, and 32 from eight.
inline constexpr int kReadStreams = 8;

inline Bits add_word_products(Bits sum, Bits a, Bits b) {
  return lanes(_mm512_dpwssd_epi32(raw(sum), raw(a), raw(b)));
}

inline constexpr int kLargestByte = 255;
inline constexpr int kByteSumLimit = 1 << 23;

inline std::uint32_t byte_start(int front, int back) { return front + back; }

inline Bits add_byte_products(Bits sum, Bits codes, Bits inputs) {
  return lanes(_mm512_dpbusd_epi32(raw(sum), raw(codes), raw(inputs)));
}

inline Bits byte_sum(Bits sum) { return sum; }

}  // namespace sluice::kernels::cpu::avx512
