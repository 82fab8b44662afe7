// From sm_90 on, the kernels of a decode step start before those ahead of them have ended, which
// hides their launch and lets a product fetch its weight meanwhile. So every kernel must call
// await_earlier_kernels(). Until then it may read weights and staged memory, and write nothing.
#pragma once

namespace sluice::kernels::cuda {

#if __CUDA_ARCH__ >= 900

// The next kernel starts once every block of this one has called this, or has ended.
__device__ __forceinline__ void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;");
}

// Waits for the kernel before. That covers all earlier ones only because it has waited too.
__device__ __forceinline__ void await_earlier_kernels() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Asks for memory to be brought into L2. Both are multiples of 16.
__device__ __forceinline__ void prefetch_range(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(from)),
               "r"(bytes));
}

#else

__device__ __forceinline__ void let_next_kernel_start() {}
__device__ __forceinline__ void await_earlier_kernels() {}
__device__ __forceinline__ void prefetch_range(const void* /*from*/, int /*bytes*/) {}

#endif

// The first line of a kernel that has nothing to do early.
__device__ __forceinline__ void take_turn() {
  let_next_kernel_start();
  await_earlier_kernels();
}

// For a load that no branch separates from the wait. ptxas would hoist an __ldg() above it.
template <typename T>
__device__ __forceinline__ T load_in_turn(const T* address) {
  return *address;
}

}  // namespace sluice::kernels::cuda
