// The kernels of a Linear, as the host sees them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ops.h"

namespace sluice::kernels::cuda {

// Kernels move activations in quads: four neighbouring values of a row.
inline constexpr int kQuad = 4;

// Some columns of a Matrix, without its row count, which kernels read from staged memory.
struct MatrixRef {
  void* data;
  int cols;
  int pitch;
  DType type;
  bool aligned;  // every quad is whole, and can be moved by one instruction
};

// What becomes of a product's sums; see Linear.
struct Epilogue {
  MatrixRef out;
  const float* bias;  // one per feature, or null
  Activation activation;
  bool gated;
  bool accumulate;
};

// A 16-bit weight in its WeightLayout.
struct DenseWeight {
  const std::uint16_t* data;
  int pitch;
};

// The grid is (row tiles of a band, feature tiles, bands). If the product is split, there is one
// band, and the third dimension counts segments.
template <class Source>
struct GemmParams {
  Source weight;
  const std::uint16_t* in;  // aligned to 16 bytes
  const int* rows;
  int cols;  // of `in`: a multiple of 8
  int features;
  int slices;
  int segments;
  float* partials;     // [segment][row][feature], or null unless the product is split
  unsigned* arrivals;  // one per tile
  Epilogue epilogue;
};

template <class Source>
struct GemmKernel {
  void (*entry)(GemmParams<Source>);
  int shared_bytes;
};

GemmKernel<DenseWeight> dense_gemm(DType type, int tile);

// One block takes a row and holds it in registers, kNormQuads to a thread. The columns of `out`
// beyond those of `in` become zeros.
struct NormParams {
  MatrixRef in;  // f32; `aligned` vouches for the norm's vectors too
  MatrixRef out;
  const int* rows;
  Norm norm;
  float inverse_cols;
};

inline constexpr int kNormQuads = 4;
inline constexpr int kMaxNormThreads = 1024;
inline constexpr int kMaxNormCols = kMaxNormThreads * kNormQuads * kQuad;

auto norm_kernel() -> void (*)(NormParams);

// Applies an epilogue to sums that are in memory. An empty epilogue converts them and pads their
// rows with zeros. The grid is (rows, pieces of a row), and a thread takes one quad.
struct FinishParams {
  MatrixRef sums;  // starts at `first_row`
  const int* rows;
  int first_row;
  int features;
  Epilogue epilogue;
};

inline constexpr int kFinishThreads = 256;

auto finish_kernel() -> void (*)(FinishParams);

}  // namespace sluice::kernels::cuda
