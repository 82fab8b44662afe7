// The rules of kernels/quant/activations.h, operation for operation, so that the same inputs get
// the same codes as on the CPU.
#pragma once

#include <cstdint>

#include "kernels/quant/format.h"

namespace sluice::kernels::cuda {

__device__ __forceinline__ float power_of_two(int exponent) {
  return __int_as_float((127 + exponent) << 23);
}

__device__ __forceinline__ float power_of_two_below(float value, std::uint32_t carry = 0) {
  return __uint_as_float((__float_as_uint(value) + carry) & 0x7f800000U);
}

// The values of a CodeType.
class CodeGrid {
 public:
  __device__ explicit CodeGrid(CodeType code)
      : code_(code), largest_(code.largest()), lowest_(code.lowest()) {}

  __device__ float largest() const { return largest_; }

  // As value(nearest(x)). Adding a large enough float rounds to its last place, ties to even.
  __device__ float nearest(float x) const {
    const float bounded = isnan(x) ? 0 : fminf(fmaxf(x, lowest_), largest_);
    if (code_.is_integer()) return rintf(bounded);
    const float binade =
        fmaxf(power_of_two_below(bounded), power_of_two(1 - code_.exponent_bias()));
    const float rounder = binade * power_of_two(23 - code_.mantissa_bits());
    return copysignf((fabsf(bounded) + rounder) - rounder, bounded);
  }

  // One of the values as tensor cores take it. Integers are in two's complement, of 32 bits.
  __device__ std::uint32_t bits_of(float value) const {
    if (code_.is_integer()) return static_cast<int>(value);
    const float rebiased = fabsf(value) * power_of_two(code_.exponent_bias() - 127);
    return __float_as_uint(rebiased) >> (23 - code_.mantissa_bits()) |
           (value < 0 ? code_.top_bit() : 0);
  }

 private:
  CodeType code_;
  float largest_;
  float lowest_;
};

// A group's scale is split into a factor that the whole token shares, and the rest. Unless that is
// an f32, a code times the rest fits 16 bits exactly.
class TokenScales {
 public:
  __device__ TokenScales(const ActivationFormat& format, const CodeGrid& grid, float token_peak)
      : format_(format), grid_(grid) {
    if (format.scale == ScaleType::kE8M0) return;
    if (format.fixed_scale > 0) {
      factor_ = format.fixed_scale;
    } else if (format.scale == ScaleType::kF8) {
      factor_ = token_peak / (scale_grid().largest() * grid.largest());
    } else if (!has_f32_groups()) {
      factor_ = f32_scale(token_peak);
    }
  }

  __device__ float factor() const { return factor_; }

  __device__ float of_group(float peak) const {
    if (format_.scale == ScaleType::kF8) {
      return scale_grid().nearest(peak / grid_.largest() / factor_);
    }
    if (format_.scale == ScaleType::kE8M0) {
      return power_of_two_below(peak, 1 << 21) / power_of_two_below(grid_.largest());
    }
    return has_f32_groups() ? f32_scale(peak) : 1;
  }

  // What of_group() returned, as the byte that block-scaled mma takes.
  __device__ std::uint32_t byte_of(float scale) const {
    return format_.scale == ScaleType::kF8 ? scale_grid().bits_of(scale)
                                           : __float_as_uint(scale) >> 23;
  }

 private:
  static __device__ CodeGrid scale_grid() { return CodeGrid({8, 4}); }  // kE4M3

  __device__ bool has_f32_groups() const { return format_.fixed_scale == 0 && format_.group != 0; }
  __device__ float f32_scale(float peak) const {
    const float largest = grid_.largest();
    return peak / (format_.code.is_integer() ? (largest + 0.5F) * (1 - 0x1p-16F) : largest);
  }

  const ActivationFormat& format_;
  const CodeGrid& grid_;
  float factor_ = 1;
};

}  // namespace sluice::kernels::cuda
