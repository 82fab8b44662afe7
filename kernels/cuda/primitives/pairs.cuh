// Arithmetic on pairs of bf16 or f16, as raw bits. The first of a pair is in the low half.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace sluice::kernels::cuda {

inline constexpr std::uint32_t kSigns = 0x80008000U;  // also a pair of -0
template <DType kType>
inline constexpr std::uint32_t kOnes = kType == DType::kBF16 ? 0x3f803f80U : 0x3c003c00U;

// a * b + c, rounded once. Before sm_90 it is the only arithmetic that bf16 has.
template <DType kType>
__device__ __forceinline__ std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b,
                                                   std::uint32_t c) {
  static_assert(kType != DType::kF32);
  std::uint32_t result = 0;
  if constexpr (kType == DType::kBF16) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// One half of a pair in both halves, in the form that ptxas can fold into an operand.
__device__ __forceinline__ std::uint32_t repeated(std::uint32_t pair, int half) {
  std::uint16_t halves[2] = {};
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[half]));
  return pair;
}

// Each nibble of `selectors` picks one of the bytes of `low` and `high`, or with 8 added, its sign
// eight times over. __byte_perm() lacks the latter.
__device__ __forceinline__ std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high,
                                                       std::uint32_t selectors) {
  std::uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
  return result;
}

}  // namespace sluice::kernels::cuda
