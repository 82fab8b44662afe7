// A GEMM's main loop: global memory to shared memory to registers to tensor cores.
#pragma once

#include <concepts>
#include <cstdint>

#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/linear/share.cuh"
#include "kernels/cuda/linear/slices.cuh"
#include "kernels/cuda/primitives/mma.cuh"
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda {

// A Tile as device code needs it. A fragment is what one mma takes: 16 features, or 8 rows.
template <int kIndex>
struct Geometry {
  static constexpr int kFeatures = kTiles[kIndex].features;
  static constexpr int kRows = kTiles[kIndex].rows;
  static constexpr int kThreads = kTiles[kIndex].threads();
  static constexpr int kStages = kTiles[kIndex].stages;
  static constexpr int kBlocksPerSm = kTiles[kIndex].blocks_per_sm;
  static constexpr int kFeatureWarps = kTiles[kIndex].feature_warps;
  static constexpr int kFeatureFragments = kFeatures / kFeatureWarps / 16;
  static constexpr int kRowFragments = kRows / kTiles[kIndex].row_warps / 8;

  using Sums = float[kFeatureFragments][kRowFragments][4];

  // Where this warp's share of the tile starts.
  static __device__ int warp_feature() {
    return warp_index() % kFeatureWarps * kFeatureFragments * 16;
  }
  static __device__ int warp_row() { return warp_index() / kFeatureWarps * kRowFragments * 8; }
};

// The A operand of an mma: 16 features by 16 columns.
struct WeightFragment {
  std::uint32_t pairs[4];
};

// All that the GEMM knows of a weight format. The pipeline, the summation tree and the epilogues
// are the same for every reader.
template <class Reader>
concept WeightReader =
    requires(Reader reader, std::uint32_t stage, typename Reader::Packed packed) {
      // Made from a kernel parameter and the features and columns of one block.
      requires std::constructible_from<Reader, typename Reader::Source, Share, Window>;
      { Reader::kType } -> std::convertible_to<DType>;  // of the mma, and so of the activations
      requires Reader::kStageBytes % kLineBytes == 0;
      // Starts to copy the next slice, with any scales, to a shared address. It is also called for
      // slices beyond the window, which are never multiplied and must not be read.
      reader.fetch_next(stage);
      // Asks L2 for so many of the slices that come next.
      reader.prefetch(/*slices=*/1);
      // Takes a fragment of this warp's features into registers, one mma step before it is needed.
      packed = reader.read(stage, /*step=*/0, /*fragment=*/0);
      { Reader::decode(packed) } -> std::same_as<WeightFragment>;
    };

// Shared memory is a ring of stages, each with one slice of the weight and one of the input. While
// a slice is multiplied, all the others are in flight. Registers are double-buffered too, and the
// one barrier of a slice comes before its last mma step, so that loads always have cover.
template <WeightReader Reader, class Tile>
class Pipeline {
  using InputCopier = SliceCopier<Tile::kRows, Tile::kThreads>;
  static constexpr int kStageBytes = Reader::kStageBytes + InputCopier::kBytes;

 public:
  static constexpr int kSharedBytes = Tile::kStages * kStageBytes;

  __device__ Pipeline(const Reader& weights, const InputCopier& inputs, std::uint32_t ring,
                      int early_slices)
      : weights_(weights), inputs_(inputs), ring_(ring), stage_(ring) {
    const int lane = lane_index();
    const int line = lane % 8 + (Tile::kRowFragments > 1 ? lane / 16 * 8 : 0);
    input_offset_ = Reader::kStageBytes + swizzled(Tile::warp_row() + line, lane / 8 % 2);
#pragma unroll
    for (int stage = 0; stage < Tile::kStages; ++stage) {
      weights_.fetch_next(ring + stage * kStageBytes);
    }
    weights_.prefetch(early_slices);
    await_earlier_kernels();
#pragma unroll
    for (int stage = 0; stage < Tile::kStages; ++stage) {
      inputs_.fetch_next(ring + stage * kStageBytes + Reader::kStageBytes);
      commit_copies();
    }
    wait_for_copies<Tile::kStages - 1>();
    __syncthreads();
    read(operands_[0], 0);
  }

  // Adds the next slice's products to `sums`.
  __device__ void multiply_next(typename Tile::Sums& sums) {
    static_assert(kSliceSteps % 2 == 0, "each slice must start in the first register buffer");
#pragma unroll
    for (int step = 0; step < kSliceSteps - 1; ++step) {
      read(operands_[(step + 1) % 2], step + 1);
      multiply(operands_[step % 2], sums);
    }
    // After the barrier the next slice has landed, and every warp has this one in registers.
    wait_for_copies<Tile::kStages - 2>();
    __syncthreads();
    const std::uint32_t spent = stage_;
    stage_ = spent + kStageBytes == ring_ + kSharedBytes ? ring_ : spent + kStageBytes;
    read(operands_[0], 0);
    multiply(operands_[1], sums);
    fetch_next(spent);
  }

  // Frees shared memory for other uses.
  __device__ void drain() {
    wait_for_copies<0>();
    __syncthreads();
  }

 private:
  // One ldmatrix brings the inputs of two fragments, where there are two.
  static constexpr int kFragmentsAtOnce = Tile::kRowFragments > 1 ? 2 : 1;
  static constexpr int kInputLoads = Tile::kRowFragments / kFragmentsAtOnce;

  struct Operands {
    typename Reader::Packed weights[Tile::kFeatureFragments];
    std::uint32_t inputs[kInputLoads][2 * kFragmentsAtOnce];
  };

  __device__ void fetch_next(std::uint32_t stage) {
    weights_.fetch_next(stage);
    inputs_.fetch_next(stage + Reader::kStageBytes);
    commit_copies();
  }

  __device__ void read(Operands& operands, int step) const {
#pragma unroll
    for (int i = 0; i < Tile::kFeatureFragments; ++i) {
      operands.weights[i] = weights_.read(stage_, step, i);
    }
#pragma unroll
    for (int i = 0; i < kInputLoads; ++i) {
      load_matrices(operands.inputs[i],
                    stage_ + at_step(input_offset_, step) + i * 16 * kLineBytes);
    }
  }

  static __device__ void multiply(const Operands& operands, typename Tile::Sums& sums) {
#pragma unroll
    for (int i = 0; i < Tile::kFeatureFragments; ++i) {
      const WeightFragment weights = Reader::decode(operands.weights[i]);
#pragma unroll
      for (int j = 0; j < Tile::kRowFragments; ++j) {
        const auto& inputs = operands.inputs[j / kFragmentsAtOnce];
        const int first = j % kFragmentsAtOnce * 2;
        mma<Reader::kType>(sums[i][j], weights.pairs, inputs[first], inputs[first + 1]);
      }
    }
  }

  Reader weights_;
  InputCopier inputs_;
  std::uint32_t ring_;
  std::uint32_t stage_;         // the one that read() draws on
  std::uint32_t input_offset_;  // within a stage, of this lane's ldmatrix row
  Operands operands_[2];
};

}  // namespace sluice::kernels::cuda
