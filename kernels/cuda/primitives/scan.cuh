// Running sums of integers, over a warp or a block.
#pragma once

#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda {

// The threads' amounts, laid end to end.
template <class T>
struct Scan {
  T before;
  T own;
  T total;

  // True in one thread, for a target from 1 to `total`.
  __device__ __forceinline__ bool reaches(T target) const {
    return before < target && target <= before + own;
  }
};

template <class T>
__device__ __forceinline__ T warp_running_sum(T amount) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, amount, distance);
    if (lane_index() >= distance) amount += earlier;
  }
  return amount;
}

// All the threads of a block of kWarpSize warps must call it. It ends on a barrier.
template <class T>
__device__ __forceinline__ Scan<T> block_scan(T own) {
  __shared__ T of_warp[kWarpSize];
  const T in_warp = warp_running_sum(own);
  if (lane_index() == kWarpSize - 1) of_warp[warp_index()] = in_warp;
  __syncthreads();
  const T warp_total = of_warp[lane_index()];
  const T warps = warp_running_sum(warp_total);
  __syncthreads();
  return {.before = __shfl_sync(kAllLanes, warps - warp_total, warp_index()) + in_warp - own,
          .own = own,
          .total = __shfl_sync(kAllLanes, warps, kWarpSize - 1)};
}

}  // namespace sluice::kernels::cuda
