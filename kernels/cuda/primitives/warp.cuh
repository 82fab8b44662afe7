// Reductions over groups of `kWidth` neighbouring lanes. All 32 lanes must call them. The butterfly
// gives every lane of a group the same bits.
#pragma once

namespace sluice::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

// For blocks of one dimension.
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

template <int kWidth = kWarpSize, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  static_assert(kWidth <= kWarpSize && (kWidth & (kWidth - 1)) == 0);
#pragma unroll
  for (int distance = kWidth / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <int kWidth = kWarpSize, class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kWidth>(value, [](T a, T b) { return a + b; });
}

template <int kWidth = kWarpSize>
__device__ __forceinline__ float warp_max(float value) {
  return warp_reduce<kWidth>(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace sluice::kernels::cuda
