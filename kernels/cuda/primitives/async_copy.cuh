// cp.async: copies from global to shared memory that do not pass through registers.
#pragma once

#include <cstdint>

namespace sluice::kernels::cuda {

// Instructions address shared memory by 32-bit offsets.
__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// 16 bytes, aligned at both ends. They bypass L1.
__device__ __forceinline__ void copy_async(std::uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

// The same if `wanted`. Otherwise it reads nothing and writes zeros.
__device__ __forceinline__ void copy_async_or_zero(std::uint32_t to, const void* from,
                                                   bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
               : "memory");
}

// As that, for 8 bytes, which cannot bypass L1.
__device__ __forceinline__ void copy_half_async_or_zero(std::uint32_t to, const void* from,
                                                        bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(wanted ? 8 : 0)
               : "memory");
}

// Closes this thread's group of copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups but the last `kPending`. Other threads may read what was
// copied only after a barrier.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace sluice::kernels::cuda
