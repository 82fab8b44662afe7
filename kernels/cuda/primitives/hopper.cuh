// What a warp-specialized kernel is made of on sm_90a: barriers in shared memory, rings of
// buffers that they guard, and copies by the tensor memory accelerator (TMA). See also wgmma.cuh.
#pragma once

#include <cstdint>

#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/cuda/primitives/warp.cuh"
#include "kernels/cuda/runtime/tensor_map.h"

namespace sluice::kernels::cuda {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;

// The shuffle tells the compiler that a warp does not diverge on this.
__device__ __forceinline__ int warpgroup_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpgroupThreads), 0);
}

// An mbarrier. A phase ends when all its arrivals and all the bytes that they announced are in.
// NOLINTBEGIN(readability-make-member-function-const, bugprone-infinite-loop): the PTX writes.
class PhaseBarrier {
 public:
  // Follow with publish_barriers().
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Arrives once all of this thread's cp.async so far have landed.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  // Announces bytes that copy_box() will bring. The caller must have yet to arrive.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of a phase, which must be the current one or the last. Phase -1 has ended.
  __device__ void wait(int phase) {
    std::uint32_t ended = 0;
    while (ended == 0) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address()), "r"(phase & 1)
          : "memory");
    }
  }

  __device__ std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};
// NOLINTEND(readability-make-member-function-const, bugprone-infinite-loop)

// TMA and wgmma see what threads have written to shared memory, by cp.async too, only after this.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The whole block calls this.
__device__ __forceinline__ void publish_barriers() {
  fence_async_proxy();
  __syncthreads();
}

// The barriers of buffers that some warps fill in turn, and others then read in the same order.
template <int kStages>
class PhaseRing {
  struct Cursor {
    int stage = 0;
    int lap = 0;

    __device__ Cursor take() {
      const Cursor taken = *this;
      *this = stage + 1 < kStages ? Cursor{stage + 1, lap} : Cursor{0, lap + 1};
      return taken;
    }
  };

 public:
  struct Slot {
    int stage;
    PhaseBarrier& filled;
  };

  class Writer {
   public:
    __device__ explicit Writer(PhaseRing& ring) : ring_(ring) {}

    // Waits until the next buffer is free. The caller must then arrive at its barrier.
    __device__ Slot claim() {
      const Cursor at = next_.take();
      ring_.freed_[at.stage].wait(at.lap - 1);
      return {at.stage, ring_.filled_[at.stage]};
    }

    // A thread must outlive its copies.
    __device__ void drain() {
#pragma unroll 1
      for (int stage = 0; stage < kStages; ++stage) claim();
    }

   private:
    PhaseRing& ring_;
    Cursor next_;
  };

  // For whole warps, which may hold several buffers at once.
  class Reader {
   public:
    __device__ explicit Reader(PhaseRing& ring) : ring_(ring) {}

    // Waits until the next buffer is full, and returns its number.
    __device__ int await() {
      const Cursor at = next_.take();
      ring_.filled_[at.stage].wait(at.lap);
      return at.stage;
    }

    // Gives back the one that it has held the longest.
    __device__ void release() {
      const int stage = oldest_.take().stage;
      __syncwarp();
      if (lane_index() == 0) ring_.freed_[stage].arrive();
    }

   private:
    PhaseRing& ring_;
    Cursor next_;
    Cursor oldest_;
  };

  // Follow with publish_barriers().
  __device__ void init(int arrivals_to_fill, int reading_warps) {
    for (PhaseBarrier& barrier : filled_) barrier.init(arrivals_to_fill);
    for (PhaseBarrier& barrier : freed_) barrier.init(reading_warps);
  }

 private:
  PhaseBarrier filled_[kStages];
  PhaseBarrier freed_[kStages];
};

// Starts to copy the box whose corner is `at`. Its bytes count towards `landed`.
template <int kAxes>
__device__ __forceinline__ void copy_box(const void* to, const TensorMap& map,
                                         const int (&at)[kAxes], const PhaseBarrier& landed) {
  if constexpr (kAxes == 3) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(to)),
        "l"(&map), "r"(landed.address()), "r"(at[0]), "r"(at[1]), "r"(at[2])
        : "memory");
  } else {
    static_assert(kAxes == 5);
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(to)),
        "l"(&map), "r"(landed.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
        : "memory");
  }
}

// Where copy_box() puts a chunk of 16 bytes, in lines of 64 or 128. The pattern repeats after
// kSwizzleBytes, to which buffers are therefore aligned.
inline constexpr int kSwizzleBytes = 1024;

template <int kBytesPerLine>
__device__ __forceinline__ std::uint32_t box_offset(std::uint32_t line, std::uint32_t chunk) {
  return line * kBytesPerLine + (chunk ^ line % 8 * kBytesPerLine / 128) * 16;
}

// A warpgroup gives registers to its block's pool, or takes them from it.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace sluice::kernels::cuda
