// Pairs of kernels: each is sound, and has one fault if `planted`. All run as two blocks of
// kThreads, on kWords zeroed words.
#pragma once

#include <cuda_runtime_api.h>

namespace sim::test {

inline constexpr int kThreads = 64;
inline constexpr int kWords = 1024;

using PlantedKernel = void(int* data, bool planted);

__global__ void read_before_barrier(int* data, bool planted);
__global__ void overwrite_before_barrier(int* data, bool planted);
__global__ void write_one_shared_word(int* data, bool planted);
__global__ void read_before_syncwarp(int* data, bool planted);
__global__ void read_before_named_barrier(int* data, bool planted);
__global__ void read_before_copy_wait(int* data, bool planted);
__global__ void wait_for_too_few_groups(int* data, bool planted);
__global__ void read_copy_before_barrier(int* data, bool planted);
__global__ void read_before_mbarrier(int* data, bool planted);
__global__ void arrive_too_few(int* data, bool planted);
__global__ void read_global_before_barrier(int* data, bool planted);
__global__ void write_one_global_word(int* data, bool planted);
__global__ void publish_without_fence(int* data, bool planted);
__global__ void read_own_write_as_read_only(int* data, bool planted);
__global__ void overread_global(int* data, bool planted);
__global__ void underwrite_global(int* data, bool planted);
__global__ void overread_by_copy(int* data, bool planted);
__global__ void overwrite_shared(int* data, bool planted);
__global__ void overread_local(int* data, bool planted);
__global__ void misalign_vector(int* data, bool planted);
__global__ void misalign_ldmatrix(int* data, bool planted);
__global__ void diverge_at_barrier(int* data, bool planted);
__global__ void diverge_at_shuffle(int* data, bool planted);
__global__ void diverge_at_ldmatrix(int* data, bool planted);
__global__ void wait_at_different_barriers(int* data, bool planted);
__global__ void poll_for_ever(int* data, bool planted);
__global__ void fail_assertion(int* data, bool planted);
__global__ void reach_trap(int* data, bool planted);

// These raise no fault. They leave 1 in data[0] only if sound.
__global__ void read_unwritten_shared(int* data, bool planted);
__global__ void swap_mma_operands(int* data, bool planted);

// Its launch bounds are kThreads.
__global__ void bounded(int* data);

}  // namespace sim::test
