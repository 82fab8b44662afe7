// bf16 and f16 as raw bits, alone or in pairs. The first of a pair is in the low half.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace sluice::kernels::cuda {

// Rounds to the nearest, ties to even.
template <DType kType>
__device__ __forceinline__ std::uint32_t pack(float first, float second) {
  static_assert(kType != DType::kF32);
  std::uint32_t pair = 0;
  if constexpr (kType == DType::kBF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <DType kType>
__device__ __forceinline__ float widen(std::uint16_t bits) {
  static_assert(kType != DType::kF32);
  if constexpr (kType == DType::kBF16) {
    return __uint_as_float(std::uint32_t{bits} << 16);
  } else {
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
}

template <DType kType>
__device__ __forceinline__ float2 unpack(std::uint32_t pair) {
  if constexpr (kType == DType::kBF16) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  } else {
    return {widen<kType>(static_cast<std::uint16_t>(pair)),
            widen<kType>(static_cast<std::uint16_t>(pair >> 16))};
  }
}

// Brings a value within the type's finite range. A NaN stays one.
template <DType kType>
__device__ __forceinline__ float saturate(float value) {
  if constexpr (kType == DType::kF16) {
    return fabsf(value) > kLargestF16 ? copysignf(kLargestF16, value) : value;
  } else {
    return value;
  }
}

// pack(), for values that may be too large for the type.
template <DType kType>
__device__ __forceinline__ std::uint32_t pack_finite(float first, float second) {
  return pack<kType>(saturate<kType>(first), saturate<kType>(second));
}

}  // namespace sluice::kernels::cuda
