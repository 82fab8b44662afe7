// Tensor-core products of one warp, and the loads that feed them.
//
// With g = lane / 4 and t = lane % 4 * 2, a lane's registers hold these (row, column) pairs:
//
//   A, 16 x 16   a[0] = (g, t..t+1)      a[1] = (g+8, t..t+1)
//                a[2] = (g, t+8..t+9)    a[3] = (g+8, t+8..t+9)
//   B, 16 x 8    b0 = (t..t+1, g)        b1 = (t+8..t+9, g)
//   C, 16 x 8    c[0..1] = (g, t..t+1)   c[2..3] = (g+8, t..t+1)
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace sluice::kernels::cuda {

// C += A * B
template <DType kType>
__device__ __forceinline__ void mma(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                    std::uint32_t b1) {
  static_assert(kType != DType::kF32);
  if constexpr (kType == DType::kBF16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

// Loads 8 x 8 matrices from shared memory. Lane 8 * i + r gives the address of row r of matrix i,
// 16 aligned bytes, and out[i] receives its elements (g, t..t+1).
__device__ __forceinline__ void load_matrices(std::uint32_t (&out)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices(std::uint32_t (&out)[2], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(row)
               : "memory");
}

// The same, but out[i] receives the elements (t..t+1, g).
__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&out)[4],
                                                         std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&out)[2],
                                                         std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(row)
               : "memory");
}

}  // namespace sluice::kernels::cuda
