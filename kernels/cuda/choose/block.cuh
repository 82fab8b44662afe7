// What the threads of decide_rows work out together. All of them must call these, and all get the
// result. Each function ends on a barrier, which frees its shared memory for the next call.
#pragma once

#include <cstdint>

#include "kernels/cuda/choose/params.h"
#include "kernels/cuda/primitives/scan.cuh"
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
