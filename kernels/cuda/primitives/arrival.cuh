// Lets the last of several blocks combine their results, with no second launch and no waiting.
#pragma once

namespace sluice::kernels::cuda {

// A barrier for a block's first `kThreads` threads, which tells them whether any of them voted.
template <int kThreads>
__device__ __forceinline__ bool meet(bool vote = false) {
  int any = 0;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, 1, %2, p; selp.b32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(static_cast<int>(vote)), "n"(kThreads)
      : "memory");
  return any != 0;
}

// So many threads of `blocks` blocks call this after their writes. It is true in the block that
// comes last, which may then read all of them, with load_from_l2(). `counter` starts and ends at 0.
template <int kThreads>
__device__ __forceinline__ bool arrives_last(unsigned* counter, unsigned blocks) {
  __threadfence();
  meet<kThreads>();
  bool last = false;
  if (threadIdx.x == 0) {
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return meet<kThreads>(last);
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
