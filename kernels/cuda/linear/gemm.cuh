// The GEMM for 16-bit weights, for any tile, plain or grouped. The quantized one shares its walk
// over the tiles, its tree and its ending.
//
// Exactness: a segment is one chain of mma from zero, in order of column, and segments are added in
// order, again from zero. One block does that in registers. Or each segment has a block, and the
// last to arrive adds them. The tile only decides which thread holds a sum, never its bits.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/linear/pipeline.cuh"
#include "kernels/cuda/primitives/arrival.cuh"

namespace sluice::kernels::cuda {

// A tile's sums in shared memory. They go in as the mma leaves them and come out as quads, with
// neighbouring threads on neighbouring quads of a row.
template <class Tile>
struct SumTile {
  static constexpr int kRowQuads = Tile::kFeatures / kQuad;
  static constexpr int kPassRows = Tile::kThreads / kRowQuads;

  // The padding puts the four rows that a warp writes at once 8 banks apart.
  Quad quads[Tile::kRows][kRowQuads + 1];

  __device__ void put(const typename Tile::Sums& sums) {
    const int feature = Tile::warp_feature() + lane_index() / 4;
    const int row = Tile::warp_row() + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Tile::kFeatureFragments; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kRowFragments; ++j) {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          auto* line = reinterpret_cast<float*>(quads[row + j * 8 + k % 2]);
          line[feature + i * 16 + k / 2 * 8] = sums[i][j][k];
        }
      }
    }
  }
};

// Its first slice; see segments_of().
__device__ __forceinline__ int segment_start(unsigned segment, unsigned segments, int slices) {
  return static_cast<int>(segment * slices / segments);
}

template <class Tile>
__device__ __forceinline__ void add_sums(typename Tile::Sums& totals,
                                         const typename Tile::Sums& sums) {
#pragma unroll
  for (int i = 0; i < Tile::kFeatureFragments; ++i) {
#pragma unroll
    for (int j = 0; j < Tile::kRowFragments; ++j) {
#pragma unroll
      for (int k = 0; k < 4; ++k) totals[i][j][k] += sums[i][j][k];
    }
  }
}

template <class Reader, class Tile>
__device__ __forceinline__ void sum_segments(const GemmParams<typename Reader::Source>& params,
                                             const Share& share, std::uint32_t shared,
                                             typename Tile::Sums& totals) {
  const auto start_of = [&](int segment) {
    return segment_start(segment, params.job.segments, params.slices);
  };
  int slice = start_of(share.first_segment);
  const int first_col = slice * kSliceCols;
  const int end_col = min(start_of(share.end_segment) * kSliceCols, params.cols);
  const auto source_of = [&](int line) { return share.source(line); };
  Pipeline<Reader, Tile> pipeline(
      {params.weight, share, {params.job.features - share.first_feature, first_col, end_col}},
      {params.in, params.cols, {share.rows(), first_col, end_col}, source_of}, shared,
      params.job.early_slices);

#pragma unroll 1
  for (int segment = share.first_segment; segment < share.end_segment; ++segment) {
    typename Tile::Sums sums = {};
    const int end = start_of(segment + 1);
#pragma unroll 1
    for (; slice < end; ++slice) pipeline.multiply_next(sums);
    add_sums<Tile>(totals, sums);
  }
  pipeline.drain();
}

// A thread's quads of the output: one column of them, every kPassRows rows.
template <class Tile>
class QuadColumn {
 public:
  __device__ QuadColumn(const Job& job, const Share& share, const SumTile<Tile>& sums)
      : job_(job), share_(share), sums_(sums) {}

  __device__ void store_partials() const {
#pragma unroll 1
    for (int row = top_; row < end_; row += kPassRows) {
      *partial(share_.first_segment, row) = reinterpret_cast<const float4&>(own_sums(row));
    }
  }

  // Takes several quads at a time, so that their loads overlap.
  __device__ void write_out() const {
    if (top_ >= end_) return;
    const float* biases = job_.epilogue.bias;
    const Quad bias = load_bias(biases == nullptr ? nullptr : share_.own(biases), feature_);
#pragma unroll 1
    for (int first = top_; first < end_; first += kBatch * kPassRows) {
      Quad residuals[kBatch] = {};
      Quad totals[kBatch] = {};
      for_batch(first, [&](int i, int row) {
        residuals[i] = load_residual(job_.epilogue, share_.first_row + row, feature_);
      });
      if (job_.partials == nullptr) {
        for_batch(first, [&](int i, int row) { totals[i] = own_sums(row); });
      } else {
        add_partials(first, totals);
      }
      for_batch(first, [&](int i, int row) {
        finish(job_.epilogue, share_.first_row + row, feature_, totals[i] + bias, residuals[i]);
      });
    }
  }

 private:
  static constexpr int kPassRows = SumTile<Tile>::kPassRows;
  static constexpr int kBatch = std::min(Tile::kRows / kPassRows, 4);
  static constexpr int kSegmentsAtOnce = 8 / kBatch;

  template <class Visit>
  __device__ void for_batch(int first, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (const int row = first + i * kPassRows; row < end_) visit(i, row);
    }
  }

  // A total starts at +0 and so is never -0. Adding +0 for a missing segment leaves its bits alone.
  __device__ void add_partials(int first, Quad (&totals)[kBatch]) const {
#pragma unroll 1
    for (int segment = 0; segment < job_.segments; segment += kSegmentsAtOnce) {
      Quad loaded[kSegmentsAtOnce][kBatch] = {};
#pragma unroll
      for (int s = 0; s < kSegmentsAtOnce; ++s) {
        if (segment + s >= job_.segments) break;
        for_batch(first, [&](int i, int row) {
          loaded[s][i] = to_quad(load_from_l2(partial(segment + s, row)));
        });
      }
#pragma unroll
      for (const auto& quads : loaded) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) totals[i] = totals[i] + quads[i];
      }
    }
  }

  __device__ const Quad& own_sums(int row) const { return sums_.quads[row][quad_]; }

  __device__ float4* partial(int segment, int row) const {
    const int line = segment * job_.partial_rows + share_.first_row + row;
    return reinterpret_cast<float4*>(job_.partials + (line * job_.features + feature_));
  }

  const Job& job_;
  const Share& share_;
  const SumTile<Tile>& sums_;
  int quad_ = threadIdx.x % SumTile<Tile>::kRowQuads;
  int feature_ = share_.first_feature + quad_ * kQuad;
  int top_ = threadIdx.x / SumTile<Tile>::kRowQuads;  // rows count from the tile's first
  int end_ = feature_ < job_.features ? min(share_.rows(), Tile::kRows) : 0;
};

// Takes a share's sums to the output, unless another block of its tile has yet to arrive.
template <class Tile>
__device__ __forceinline__ void deliver(const Job& job, const Share& share, unsigned tile,
                                        const SumTile<Tile>& sums) {
  const QuadColumn<Tile> column(job, share, sums);
  if (job.partials != nullptr) {
    column.store_partials();
    if (!arrives_last<Tile::kThreads>(job.arrivals + tile, job.segments)) return;
  }
  column.write_out();
}

// Takes a block's totals to the output. `shared` must be free, and hold a SumTile.
template <class Tile>
__device__ __forceinline__ void finish_tile(const Job& job, unsigned tile,
                                            const typename Tile::Sums& totals, std::byte* shared) {
  // The main loops have no registers to keep the share in. Hiding `tile` has it worked out afresh.
  asm volatile("" : "+r"(tile));
  const Share share = share_of<Tile>(job, tile);
  auto& sums = *reinterpret_cast<SumTile<Tile>*>(shared);
  sums.put(totals);
  __syncthreads();
  deliver(job, share, tile, sums);
}

// The body of every GEMM. sum(share, totals) may use `shared`, and leaves it free. It awaits the
// earlier kernels. All tiles take about as long, so blocks need no queue to stay level.
template <class Tile, class Sum>
__device__ __forceinline__ void compute_tiles(const Job& job, std::byte* shared, const Sum& sum) {
  let_next_kernel_start();
  if (job.groups.bands != nullptr) await_earlier_kernels();  // which make the list
#pragma unroll 1
  for (unsigned tile = blockIdx.y * gridDim.x + blockIdx.x;; tile += gridDim.x) {
    const Share share = share_of<Tile>(job, tile);
    if (share.rows() <= 0) return;
    typename Tile::Sums totals = {};
    sum(share, totals);
    finish_tile<Tile>(job, tile, totals, shared);
    if (job.groups.bands == nullptr) return;
    __syncthreads();  // frees the sums
  }
}

template <class Reader, class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    gemm(const GemmParams<typename Reader::Source> params) {
  extern __shared__ __align__(kLineBytes) std::byte gemm_shared[];
  compute_tiles<Tile>(params.job, gemm_shared, [&](const Share& share, auto& totals) {
    sum_segments<Reader, Tile>(params, share, shared_address(gemm_shared), totals);
  });
}

template <class Reader, class Tile>
GemmKernel<typename Reader::Source> gemm_kernel() {
  constexpr int kSharedBytes =
      std::max<int>(Pipeline<Reader, Tile>::kSharedBytes, sizeof(SumTile<Tile>));
  static_assert(kSharedBytes <= kMaxSharedBytes);
  return {gemm<Reader, Tile>, kSharedBytes};
}

}  // namespace sluice::kernels::cuda
