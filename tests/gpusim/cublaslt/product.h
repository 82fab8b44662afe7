#pragma once

#include <library_types.h>

#include <cstddef>
#include <cstdint>

namespace sim {

// A matrix as an operation sees it, after any transposition.
struct MatrixView {
  std::size_t element_bytes() const {
    return type == CUDA_R_32F ? 4 : type == CUDA_R_8F_E4M3 ? 1 : 2;
  }
  std::size_t bytes() const {
    return ((rows - 1) * row_stride + (cols - 1) * col_stride + 1) * element_bytes();
  }
  MatrixView transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }

  const void* data;
  cudaDataType type;  // f16, bf16, f32, or for A and B, E4M3
  std::uint64_t rows;
  std::uint64_t cols;
  std::uint64_t row_stride;  // in elements
  std::uint64_t col_stride;
};

// D = alpha * A * B + beta * C, in f32. C is not read if beta is 0.
struct Product {
  // Only inside a queued action.
  void compute() const;

  MatrixView a, b, c, d;
  float alpha;
  float beta;
};

}  // namespace sim
