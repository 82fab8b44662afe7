// Lets the last of several blocks combine their results, with no second launch and no waiting.
#pragma once

namespace sluice::kernels::cuda {

// Every thread of `blocks` blocks calls this after its writes. It is true in the block that comes
// last, which may then read all of them, with load_from_l2(). `counter` starts and ends at 0.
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

// L1 is not coherent between SMs.
__device__ __forceinline__ float4 load_from_l2(const float4* from) {
  float4 v;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return v;
}

}  // namespace sluice::kernels::cuda
