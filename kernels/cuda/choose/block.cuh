// What the threads of decide_rows work out together. All of them must call these, and all get the
// result. Each function ends on a barrier, which frees its shared memory for the next call.
#pragma once

#include <cstdint>

#include "kernels/cuda/choose/params.h"
#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda::choose {

static_assert(kDecideThreads == kWarpSize * kWarpSize, "a warp combines the results of all warps");

// A count of tokens, or their weight in fixed point. Integer sums do not depend on their order.
using Amount = std::uint64_t;

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ Rank block_max(Rank rank) {
  __shared__ Rank of_warp[kWarpSize];
  const auto greater = [](Rank a, Rank b) { return a > b ? a : b; };
  rank = warp_reduce(rank, greater);
  if (lane_index() == 0) of_warp[warp_index()] = rank;
  __syncthreads();
  rank = warp_reduce(of_warp[lane_index()], greater);
  __syncthreads();
  return rank;
}

// The threads' amounts, laid end to end.
struct Scan {
  Amount before;
  Amount own;
  Amount total;

  // True in one thread, for a target from 1 to `total`.
  __device__ __forceinline__ bool reaches(Amount target) const {
    return before < target && target <= before + own;
  }
};

__device__ __forceinline__ Amount warp_running_sum(Amount amount) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Amount earlier = __shfl_up_sync(kAllLanes, amount, distance);
    if (lane_index() >= distance) amount += earlier;
  }
  return amount;
}

__device__ __forceinline__ Scan block_scan(Amount own) {
  __shared__ Amount of_warp[kWarpSize];
  const Amount in_warp = warp_running_sum(own);
  if (lane_index() == kWarpSize - 1) of_warp[warp_index()] = in_warp;
  __syncthreads();
  const Amount warp_total = of_warp[lane_index()];
  const Amount warps = warp_running_sum(warp_total);
  __syncthreads();
  return {.before = __shfl_sync(kAllLanes, warps - warp_total, warp_index()) + in_warp - own,
          .own = own,
          .total = __shfl_sync(kAllLanes, warps, kWarpSize - 1)};
}

// The value of the one thread in which `chosen` is true.
template <class T>
__device__ __forceinline__ T block_pick(bool chosen, T value) {
  __shared__ T picked;
  if (chosen) picked = value;
  __syncthreads();
  value = picked;
  __syncthreads();
  return value;
}

}  // namespace sluice::kernels::cuda::choose
