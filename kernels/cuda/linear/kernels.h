// The kernels of a Linear, as the host sees them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime/tensor_map.h"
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
  float scale = 1;
  const float* row_scales;  // or null
};

// Blocks that run together share up to so many row tiles, which stay in L2 as the weight goes by.
inline constexpr int kBandTiles = 16;

// Such row tiles, all of one expert.
struct alignas(16) Band {
  int expert;
  int first_row;
  int end_row;
  int first_entry;  // in its list
};

// Makes a product a grouped one: its rows are sorted by expert, and each meets its expert's weight.
struct Groups {
  const Band* bands;  // an entry for each row tile, and then empty ones; null if it is not grouped
  int entries;
  const int* sources;        // the row of the input that each row takes; null if that is its own
  std::size_t expert_bytes;  // from each part of an expert's weight to that of the next
};

// All that a GEMM needs besides its operands.
//
// A plain product has a block for each tile, in a grid of (row tiles of a band, feature tiles,
// bands). A grouped one has a grid of (x, 1, 1) blocks that stay, and each takes every x-th tile:
// band by band, and within a band, rows before features. If either is split, the third dimension
// counts segments instead, and a plain product has one band.
struct Job {
  const int* rows;
  Groups groups;
  int features;
  int segments;
  float* partials;  // [segment][partial_rows][feature], or null unless the product is split
  int partial_rows;
  unsigned* arrivals;  // one per tile
  Epilogue epilogue;
  int early_slices;  // that a block asks L2 for while earlier kernels run, beyond its first stages
};

// A 16-bit weight in its WeightLayout.
struct DenseWeight {
  const std::uint16_t* data;
  int pitch;
};

template <class Source>
struct GemmParams {
  Source weight;
  const std::uint16_t* in;  // aligned to 16 bytes
  int cols;                 // of `in`: a multiple of 8
  int slices;
  Job job;
};

template <class Source>
struct GemmKernel {
  void (*entry)(GemmParams<Source>);
  int shared_bytes;
};

GemmKernel<DenseWeight> dense_gemm(DType type, int tile);

// How the operands of a product by wgmma reach shared memory.
struct Feed {
  TensorMap weight;
  TensorMap in;  // unless `copied_in` is set
  // TMA can neither gather rows nor stop at a count that is on the device. Then threads copy them.
  const std::byte* copied_in;
  int in_pitch;   // in bytes
  int box_bytes;  // that TMA brings for a slice
  int slices;
};

// `Product` is what the portable kernel takes. The grid is any number of blocks, which stay and
// share out the tiles.
template <class Product>
struct WgmmaParams {
  Feed feed;
  Product product;
};

template <class Product>
struct WgmmaKernel {
  void (*entry)(WgmmaParams<Product>);
  int shared_bytes;
};

// The weight's map has the axes bytes, features and experts.
WgmmaKernel<GemmParams<DenseWeight>> dense_wgmma(DType type);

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
