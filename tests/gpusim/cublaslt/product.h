#pragma once

#include <library_types.h>

#include <cstddef>
#include <cstdint>

namespace sim {

// A matrix as an operation sees it, after any transposition.
struct MatrixView {
  std::size_t element_bits() const {
    if (type == CUDA_R_4F_E2M1) return 4;
    return type == CUDA_R_32F ? 32 : type == CUDA_R_8F_E4M3 ? 8 : 16;
  }
  std::size_t bytes() const {
    return (((rows - 1) * row_stride + (cols - 1) * col_stride + 1) * element_bits() + 7) / 8;
  }
  MatrixView transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }

  const void* data;
  cudaDataType type;  // f16, bf16, f32, or for A and B, E4M3 or E2M1
  std::uint64_t rows;
  std::uint64_t cols;
  std::uint64_t row_stride;  // in elements
  std::uint64_t col_stride;
};

// A byte for each block of k: UE4M3 for blocks of 16, and UE8M0 for blocks of 32. They lie in tiles
// of 128 outer indices (m for A, n for B) by 4 inner ones.
struct BlockScales {
  std::size_t inner_size(std::uint64_t k) const { return (k + 4 * block - 1) / (4 * block) * 4; }
  std::size_t bytes(std::uint64_t outer, std::uint64_t k) const {
    return (outer + 127) / 128 * 128 * inner_size(k);
  }

  const void* data = nullptr;
  std::uint64_t block = 0;  // or 0 if there are no scales
};

// D = alpha * A * B + beta * C, in f32. C is not read if beta is 0.
struct Product {
  // Only inside a queued action.
  void compute() const;

  MatrixView a, b, c, d;
  BlockScales a_scales, b_scales;
  float alpha;
  float beta;
};

}  // namespace sim
