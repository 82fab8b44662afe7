// Lets the last of several blocks combine their results, with no second launch and no waiting.
#pragma once

namespace sluice::kernels::cuda {

// Every thread of `blocks` blocks calls this after its writes. It is true in the block that comes
// last, which may then read all of them, with __ldcg because L1 is not coherent. `counter` must
// start at 0, and ends so.
__device__ __forceinline__ bool arrives_last(unsigned* counter, unsigned blocks) {
  __threadfence();
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(static_cast<int>(last)) != 0;
}

}  // namespace sluice::kernels::cuda
