// Reading a panel's table, in global or shared memory. Lane 4g + t needs the entries of features g,
// g + 8, g + 16 and g + 24, which it gets as one Quad.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/quads.cuh"
#include "kernels/cuda/quantized/layout.h"

namespace sluice::kernels::cuda {

template <class T>
__device__ __forceinline__ T load_as(const std::byte* from) {
  return *reinterpret_cast<const T*>(from);
}

__device__ __forceinline__ Quad operator*(Quad a, const Quad& b) {
#pragma unroll
  for (int i = 0; i < kQuad; ++i) a.at[i] *= b.at[i];
  return a;
}

__device__ __forceinline__ Quad quad_of(float value) { return {{value, value, value, value}}; }

template <DType kType>
__device__ __forceinline__ Quad widened(uint2 pairs) {
  const float2 low = unpack<kType>(pairs.x);
  const float2 high = unpack<kType>(pairs.y);
  return {{low.x, low.y, high.x, high.y}};
}

template <class Decode>
__device__ __forceinline__ Quad decode_bytes(std::uint32_t bytes, const Decode& decode) {
  Quad quad;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) quad.at[i] = decode(static_cast<int>(bytes << (24 - 8 * i)));
  return quad;
}

__device__ __forceinline__ Quad load_entries(ScaleType type, const std::byte* list, int g) {
  if (type == ScaleType::kF16) return widened<DType::kF16>(load_as<uint2>(list + 8 * g));
  if (type == ScaleType::kBF16) return widened<DType::kBF16>(load_as<uint2>(list + 8 * g));
  if (type == ScaleType::kF32) return to_quad(load_as<float4>(list + 16 * g));

  // Each byte arrives at the top of a word.
  const auto bytes = load_as<std::uint32_t>(list + 4 * g);
  if (type == ScaleType::kF8) {
    return decode_bytes(bytes,
                        [](int top) { return __uint_as_float(top >> 4 & 0x87f00000U) * 0x1p120F; });
  }
  if (type == ScaleType::kE8M0) {
    return decode_bytes(bytes, [](int top) { return __int_as_float(top >> 1 & 0x7f800000); });
  }
  return decode_bytes(bytes, [](int top) { return static_cast<float>(top >> 24); });
}

// The records of one group and of its super-group.
struct Group {
  const PanelLayout& layout;
  const std::byte* record;
  const std::byte* super;

  __device__ Quad own_scales(int g) const { return load_entries(layout.scale, record, g); }
  __device__ Quad own_minimums(int g) const {
    return load_entries(layout.scale, record + layout.offsets_at, g);
  }
  __device__ Quad super_scales(int g) const { return load_entries(ScaleType::kF16, super, g); }
  __device__ Quad super_minimums(int g) const {
    return load_entries(ScaleType::kF16, super + 2 * kPanelFeatures, g);
  }

  __device__ Quad scales(int g) const {
    const Quad own = own_scales(g);
    return layout.super_bytes == 0 ? own : own * super_scales(g);
  }
  __device__ Quad minimums(int g) const {
    const Quad own = own_minimums(g);
    return layout.super_bytes == 0 ? own : own * super_minimums(g);
  }

  // What to subtract from integer codes before they are scaled: a byte for each feature.
  __device__ std::uint32_t zero_codes(int g) const {
    if (layout.offset != Offset::kZeroPoint) return common_zero_codes(layout);
    const std::byte* list = record + layout.offsets_at;
    if (!layout.has_narrow_zeros()) return load_as<std::uint32_t>(list + 4 * g);
    const std::uint32_t nibbles = load_as<std::uint16_t>(list + 2 * g);
    return (nibbles | nibbles << 12) & 0x0f0f0f0fU;
  }

  // The same, for a format without zero points.
  static __device__ std::uint32_t common_zero_codes(const PanelLayout& layout) {
    return layout.offset == Offset::kMinimum ? 0 : 0x01010101U * layout.code.top_bit();
  }
};

__device__ __forceinline__ Quad load_factors(const PanelLayout& layout, const std::byte* table,
                                             int g) {
  if (!layout.has_factors) return quad_of(1);
  return load_entries(ScaleType::kF32, table + layout.factors_at, g);
}

// One feature's entry, of those loaded for g = feature % 8. An index would need local memory.
__device__ __forceinline__ float entry_for(int feature, const Quad& entries) {
  const bool odd = feature / 8 % 2 != 0;
  const float low = odd ? entries.at[1] : entries.at[0];
  const float high = odd ? entries.at[3] : entries.at[2];
  return feature < 16 ? low : high;
}

}  // namespace sluice::kernels::cuda
