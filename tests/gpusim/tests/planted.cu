#undef NDEBUG
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>

#include <cassert>

#include "tests/gpusim/tests/planted.h"

namespace sim::test {
namespace {

constexpr unsigned kWholeWarp = 0xffffffff;

__device__ int& own_word(int* data) { return data[blockIdx.x * kThreads + threadIdx.x]; }
__device__ unsigned in_other_warp() { return threadIdx.x ^ 32; }

__device__ void copy_word(int* to, const int* from) {
  __pipeline_memcpy_async(to, from, sizeof(int));
  __pipeline_commit();
}

__device__ int load_tile(const void* row) {
  int tile = 0;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(tile)
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
               : "memory");
  return tile;
}

__device__ void exchange_through_mbarrier(int* data, int expected, bool waits) {
  __shared__ int words[kThreads];
  __shared__ __mbarrier_t barrier;
  if (threadIdx.x == 0) __mbarrier_init(&barrier, expected);
  __syncthreads();
  words[threadIdx.x] = own_word(data);
  const __mbarrier_token_t token = __mbarrier_arrive(&barrier);
  while (waits && !__mbarrier_test_wait(&barrier, token)) {
  }
  own_word(data) = words[in_other_warp()];
}

}  // namespace

__global__ void read_before_barrier(int* data, bool planted) {
  __shared__ int words[kThreads];
  words[threadIdx.x] = own_word(data);
  if (!planted) __syncthreads();
  own_word(data) = words[in_other_warp()];
}

__global__ void overwrite_before_barrier(int* data, bool planted) {
  __shared__ int words[kThreads];
  for (int round = 0; round < 2; ++round) {
    words[threadIdx.x] = round;
    __syncthreads();
    own_word(data) += words[in_other_warp()];
    if (!planted) __syncthreads();
  }
}

__global__ void write_one_shared_word(int* data, bool planted) {
  __shared__ unsigned word;
  if (planted ? threadIdx.x % 32 == 0 : threadIdx.x == 0) word = threadIdx.x;
  __syncthreads();
  own_word(data) = static_cast<int>(word);
}

__global__ void read_before_syncwarp(int* data, bool planted) {
  __shared__ int words[kThreads];
  words[threadIdx.x] = own_word(data);
  if (!planted) __syncwarp();
  own_word(data) = words[threadIdx.x ^ 1];
}

__global__ void read_before_named_barrier(int* data, bool planted) {
  __shared__ int words[kThreads];
  words[threadIdx.x] = own_word(data);
  if (threadIdx.x < 32 || planted) {
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
  }
  if (threadIdx.x >= 32) own_word(data) = words[in_other_warp()];
}

__global__ void read_before_copy_wait(int* data, bool planted) {
  __shared__ int words[kThreads];
  copy_word(&words[threadIdx.x], &data[kWords - 1]);
  if (!planted) __pipeline_wait_prior(0);
  __syncthreads();
  own_word(data) = words[threadIdx.x];
}

__global__ void wait_for_too_few_groups(int* data, bool planted) {
  __shared__ int stages[3][kThreads];
  for (auto& stage : stages) copy_word(&stage[threadIdx.x], &data[kWords - 1]);
  __pipeline_wait_prior(planted ? 2 : 1);
  own_word(data) = stages[1][threadIdx.x];
  __pipeline_wait_prior(0);
}

__global__ void read_copy_before_barrier(int* data, bool planted) {
  __shared__ int words[kThreads];
  copy_word(&words[threadIdx.x], &data[kWords - 1]);
  __syncthreads();
  __pipeline_wait_prior(0);
  if (!planted) __syncthreads();
  own_word(data) = words[in_other_warp()];
}

__global__ void read_before_mbarrier(int* data, bool planted) {
  exchange_through_mbarrier(data, kThreads, !planted);
}

__global__ void arrive_too_few(int* data, bool planted) {
  exchange_through_mbarrier(data, planted ? kThreads + 1 : kThreads, true);
}

__global__ void read_global_before_barrier(int* data, bool planted) {
  own_word(data) = 1;
  if (!planted) __syncthreads();
  own_word(data + kWords / 2) = data[blockIdx.x * kThreads + in_other_warp()];
}

__global__ void write_one_global_word(int* data, bool planted) {
  if (threadIdx.x == 0) data[planted ? 0 : blockIdx.x] = 1 + static_cast<int>(blockIdx.x);
}

__global__ void publish_without_fence(int* data, bool planted) {
  if (threadIdx.x != 0) return;
  data[1 + blockIdx.x] = 7;
  if (!planted) __threadfence();
  if (atomicAdd(data, 1) == 0) return;
  __threadfence();
  data[3] = data[2 - blockIdx.x];
}

__global__ void read_own_write_as_read_only(int* data, bool planted) {
  own_word(data) = 1;
  __syncthreads();
  const int* written = &data[blockIdx.x * kThreads + in_other_warp()];
  own_word(data + kWords / 2) = planted ? __ldg(written) : *written;
}

__global__ void overread_global(int* data, bool planted) {
  own_word(data) = data[planted ? kWords : kWords - 1];
}

__global__ void underwrite_global(int* data, bool planted) { own_word(data - int{planted}) = 1; }

// A copy that fills its end with zeros may start at the last word.
__global__ void overread_by_copy(int* data, bool planted) {
  __shared__ int4 quads[kThreads];
  __pipeline_memcpy_async(&quads[threadIdx.x], &data[planted ? kWords : kWords - 4], 16, 12);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  own_word(data) = quads[threadIdx.x].w;
}

__global__ void overwrite_shared(int* data, bool planted) {
  __shared__ int words[kThreads];
  words[threadIdx.x + int{planted}] = own_word(data);
  __syncthreads();
  own_word(data) = words[in_other_warp()];
}

__global__ void overread_local(int* data, bool planted) {
  volatile int words[16];
  for (int i = 0; i < 16; ++i) words[i] = i;
  own_word(data) = words[own_word(data) + (planted ? 16 : 15)];
}

__global__ void misalign_vector(int* data, bool planted) {
  const int4 quad = __ldg(reinterpret_cast<const int4*>(data + kWords / 2 + (planted ? 2 : 4)));
  own_word(data) = quad.x + quad.y + quad.z + quad.w;
}

__global__ void misalign_ldmatrix(int* data, bool planted) {
  __shared__ int4 rows[9];
  own_word(data) = load_tile(&rows[threadIdx.x % 8].x + (planted ? 2 : 4));
}

__global__ void diverge_at_barrier(int* data, bool planted) {
  if (planted && threadIdx.x % 2 == 0) {
    asm volatile("bar.sync 1;" ::: "memory");
  } else {
    __syncthreads();
  }
  own_word(data) = 1;
}

__global__ void diverge_at_shuffle(int* data, bool planted) {
  int value = own_word(data);
  if (threadIdx.x % 32 < 16) value = __shfl_xor_sync(planted ? kWholeWarp : 0xffff, value, 1);
  __syncthreads();
  own_word(data) = value;
}

__global__ void diverge_at_ldmatrix(int* data, bool planted) {
  __shared__ int4 rows[8];
  if (threadIdx.x < (planted ? 48 : 32)) own_word(data) = load_tile(&rows[threadIdx.x % 8]);
}

__global__ void wait_at_different_barriers(int* data, bool planted) {
  asm volatile("bar.sync %0, 64;" ::"r"(planted ? threadIdx.x / 32 : 1) : "memory");
  own_word(data) = 1;
}

__global__ void poll_for_ever(int* data, bool planted) {
  if (threadIdx.x == kThreads - 1 && !planted) atomicExch(&data[blockIdx.x], 1);
  while (static_cast<volatile int*>(data)[blockIdx.x] == 0) {
  }
}

__global__ void fail_assertion(int* data, bool planted) { assert(own_word(data) == int{planted}); }

__global__ void reach_trap(int* data, bool planted) {
  if (own_word(data) != int{planted}) __trap();
}

__global__ void read_unwritten_shared(int* data, bool planted) {
  __shared__ float values[kThreads];
  if (threadIdx.x > 0 || !planted) values[threadIdx.x] = 0;
  __syncthreads();
  float sum = 0;
  for (const float value : values) sum += value;
  if (&own_word(data) == data) *data = sum == 0 ? 1 : 0;
}

// Only the top left quarter of A holds ones, so the first row of the product is 8.
__global__ void swap_mma_operands(int* data, bool planted) {
  constexpr unsigned kOnes = 0x3c003c00;
  float d[4] = {};
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %6}, {%7, %7}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(planted ? 0 : kOnes), "r"(planted ? kOnes : 0), "r"(0), "r"(kOnes));
  if (&own_word(data) == data) *data = d[0] == 8 && d[2] == 0 ? 1 : 0;
}

__global__ void __launch_bounds__(kThreads) bounded(int* data) { own_word(data) = 1; }

}  // namespace sim::test
