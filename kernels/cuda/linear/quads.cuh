// Quads of activations in global memory, of any type. Ragged rows go one value at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/primitives/narrow.cuh"

namespace sluice::kernels::cuda {

struct alignas(16) Quad {
  float at[kQuad];
};

__device__ __forceinline__ Quad to_quad(float4 v) { return {{v.x, v.y, v.z, v.w}}; }

__device__ __forceinline__ Quad operator+(Quad a, const Quad& b) {
#pragma unroll
  for (int i = 0; i < kQuad; ++i) a.at[i] += b.at[i];
  return a;
}

__device__ __forceinline__ Quad multiply_add(Quad a, float factor, const Quad& b) {
#pragma unroll
  for (int i = 0; i < kQuad; ++i) a.at[i] = fmaf(a.at[i], factor, b.at[i]);
  return a;
}

template <class T>
__device__ __forceinline__ T* row_of(const MatrixRef& matrix, int row) {
  return static_cast<T*>(matrix.data) + static_cast<std::ptrdiff_t>(row) * matrix.pitch;
}

// Values from `end` on are zero.
__device__ __forceinline__ Quad load_floats(const float* row, int col, int end, bool aligned) {
  Quad quad{};
  if (aligned) {
    if (col < end) quad = to_quad(*reinterpret_cast<const float4*>(row + col));
  } else {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (col + i < end) quad.at[i] = row[col + i];
    }
  }
  return quad;
}

// Values beyond the row are zero.
__device__ __forceinline__ Quad load_quad(const MatrixRef& in, int row, int col) {
  if (in.type == DType::kF32) return load_floats(row_of<float>(in, row), col, in.cols, in.aligned);

  const std::uint16_t* from = row_of<std::uint16_t>(in, row) + col;
  const auto bits = [&](int i) -> std::uint32_t { return col + i < in.cols ? from[i] : 0; };
  const uint2 pairs = in.aligned && col < in.cols
                          ? *reinterpret_cast<const uint2*>(from)
                          : uint2{bits(0) | bits(1) << 16, bits(2) | bits(3) << 16};
  const auto widened = [&](std::uint32_t pair) {
    return in.type == DType::kBF16 ? unpack<DType::kBF16>(pair) : unpack<DType::kF16>(pair);
  };
  const float2 low = widened(pairs.x);
  const float2 high = widened(pairs.y);
  return {{low.x, low.y, high.x, high.y}};
}

// Stores those of the first `kCount` values, 2 or 4, that lie within the row.
template <int kCount>
__device__ __forceinline__ void store_quad(const MatrixRef& out, int row, int col, Quad quad) {
  if (col >= out.cols) return;
  const auto one_by_one = [&](auto* to, const auto& value) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (col + i < out.cols) to[i] = value(i);
    }
  };

  if (out.type == DType::kF32) {
    float* to = row_of<float>(out, row) + col;
    if (!out.aligned) {
      one_by_one(to, [&](int i) { return quad.at[i]; });
    } else if constexpr (kCount == kQuad) {
      *reinterpret_cast<float4*>(to) = {quad.at[0], quad.at[1], quad.at[2], quad.at[3]};
    } else {
      *reinterpret_cast<float2*>(to) = {quad.at[0], quad.at[1]};
    }
    return;
  }

  const auto narrowed = [&](int i) {
    return out.type == DType::kBF16 ? pack<DType::kBF16>(quad.at[i], quad.at[i + 1])
                                    : pack<DType::kF16>(quad.at[i], quad.at[i + 1]);
  };
  const uint2 pairs{narrowed(0), narrowed(2)};
  std::uint16_t* to = row_of<std::uint16_t>(out, row) + col;
  if (!out.aligned) {
    one_by_one(to, [&](int i) { return (i < 2 ? pairs.x : pairs.y) >> (i % 2 * 16); });
  } else if constexpr (kCount == kQuad) {
    *reinterpret_cast<uint2*>(to) = pairs;
  } else {
    *reinterpret_cast<std::uint32_t*>(to) = pairs.x;
  }
}

}  // namespace sluice::kernels::cuda
