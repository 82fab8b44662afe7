// Tensor-core products of a warpgroup, on sm_90a. They run on while its threads do other work.
//
// A has 64 lines, and each warp gets the sums of 16 of them, in the fragments that mma() would give
// it. B has eight lines for each fragment. A step consumes 32 bytes of each line.
#pragma once

#include <cstdint>

#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/dtype.h"

namespace sluice::kernels::cuda {

inline constexpr int kStepBytes = 32;

// An operand in shared memory, laid out as copy_box() leaves lines of 64 or 128 bytes.
class Lines {
 public:
  // A transposed operand has a line for each k, and goes on in panes that are `pane_bytes` apart.
  __device__ Lines(const void* first, int line_bytes, int pane_bytes = 0)
      : fields_(std::uint64_t{line_bytes == 128 ? 1U : 2U} << 62 |
                static_cast<std::uint64_t>(8 * line_bytes / 16) << 32 | pane_bytes / 16 << 16 |
                (shared_address(first) & 0x3ffff) / 16) {}

  __device__ std::uint64_t at(int byte) const { return fields_ + byte / 16; }

 private:
  std::uint64_t fields_;
};

// Comes before the products of a batch, and after whatever writes their registers.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all batches but the last `kPending`.
template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving the use of registers across a fence or a wait.
template <int kFragments>
__device__ __forceinline__ void pin(float (&sums)[kFragments][4]) {
#pragma unroll
  for (int j = 0; j < kFragments; ++j) {
    asm volatile(""
                 : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]),
                   "+f"(sums[j][3])::"memory");
  }
}

__device__ __forceinline__ void pin(std::uint32_t (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

#define SLUICE_SUMS_1(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define SLUICE_SUMS_4(j) \
  SLUICE_SUMS_1(j), SLUICE_SUMS_1((j) + 1), SLUICE_SUMS_1((j) + 2), SLUICE_SUMS_1((j) + 3)
#define SLUICE_SUMS_8 SLUICE_SUMS_4(0), SLUICE_SUMS_4(4)
#define SLUICE_SUMS_12 SLUICE_SUMS_8, SLUICE_SUMS_4(8)
#define SLUICE_SUMS_16 SLUICE_SUMS_12, SLUICE_SUMS_4(12)

#define SLUICE_NAMES_8                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SLUICE_NAMES_12                                                           \
  SLUICE_NAMES_8                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, " \
  "%47"
#define SLUICE_NAMES_16                                                           \
  SLUICE_NAMES_12                                                                 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, " \
  "%63"

// `adds` is the first of the inputs, and `flag` is its name.
#define SLUICE_WGMMA(fragments, form, flag, operands, ...)                                      \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned." form \
               " {" SLUICE_NAMES_##fragments "}, " operands "; }"                               \
               : SLUICE_SUMS_##fragments                                                        \
               : "r"(static_cast<int>(adds)), __VA_ARGS__)

#define SLUICE_WGMMA_OF_TYPE(fragments, shape, ...)               \
  static_assert(kType != DType::kF32);                            \
  if constexpr (kType == DType::kBF16) {                          \
    SLUICE_WGMMA(fragments, shape ".f32.bf16.bf16", __VA_ARGS__); \
  } else {                                                        \
    SLUICE_WGMMA(fragments, shape ".f32.f16.f16", __VA_ARGS__);   \
  }

// Each of these starts C = A * B, or with `adds`, C += A * B.
template <DType kType>
__device__ __forceinline__ void start_product(float (&c)[16][4], std::uint64_t a, std::uint64_t b,
                                              bool adds) {
  SLUICE_WGMMA_OF_TYPE(16, "m64n128k16", "%64", "%65, %66, p, 1, 1, 0, 0", "l"(a), "l"(b))
}

// A is in registers, as mma() takes it.
template <DType kType, bool kTransposesB = false, int kFragments>
__device__ __forceinline__ void start_product(float (&c)[kFragments][4],
                                              const std::uint32_t (&a)[4], std::uint64_t b,
                                              bool adds) {
  if constexpr (kFragments == 8) {
    SLUICE_WGMMA_OF_TYPE(8, "m64n64k16", "%32", "{%33, %34, %35, %36}, %37, p, 1, 1, %38",
                         "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposesB}))
  } else {
    static_assert(kFragments == 16);
    SLUICE_WGMMA_OF_TYPE(16, "m64n128k16", "%64", "{%65, %66, %67, %68}, %69, p, 1, 1, %70",
                         "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposesB}))
  }
}

__device__ __forceinline__ void start_e4m3_product(float (&c)[12][4], std::uint64_t a,
                                                   std::uint64_t b, bool adds) {
  SLUICE_WGMMA(12, "m64n96k32.f32.e4m3.e4m3", "%48", "%49, %50, p, 1, 1", "l"(a), "l"(b));
}

}  // namespace sluice::kernels::cuda
