// The methods that multiply codes by codes, and scale the sums wherever the weights or the inputs
// begin a new group.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/quantized/gemm.cuh"

namespace sluice::kernels::cuda {

// The B operands of one row fragment for a whole slice: two words for each mma.
template <int kOperandBits>
struct alignas(2 * kOperandBits) InputWords {
  std::uint32_t at[kOperandBits / 2];
};

template <int kOperandBits, class Tile>
__device__ __forceinline__ InputWords<kOperandBits> load_inputs(const Stage& stage, int fragment) {
  using Words = InputWords<kOperandBits>;
  const int first_line = Tile::warp_row() + 8 * fragment;
  return load_as<Words>(stage.inputs + (4 * first_line + lane_index()) * sizeof(Words));
}

// `row` counts from the warp's first.
template <int kOperandBits, class Tile>
__device__ __forceinline__ const std::byte* input_scales(const Stage& stage, int row) {
  return stage.inputs + Tile::kRows * input_line_bytes(kOperandBits) +
         (Tile::warp_row() + row) * kInputScaleBytes;
}

// A `Weights` is made from a layout and a stage, and holds a panel's slice in registers. Its
// multiply() adds the products of one strip and one row fragment over one of its kParts.
template <class Weights, class Tile>
class ScaledProduct {
 public:
  static constexpr int kOperandBits = Weights::kOperandBits;

  __device__ ScaledProduct(const QuantizedGemmParams& params, const std::byte* /*table*/)
      : params_(params) {}

  __device__ void multiply(const Stage& stage, typename Tile::Sums& sums) {
    const Weights weights(params_.weight.layout, stage);
    InputWords<kOperandBits> inputs[Tile::kRowFragments];
#pragma unroll
    for (int j = 0; j < Tile::kRowFragments; ++j) {
      inputs[j] = load_inputs<kOperandBits, Tile>(stage, j);
    }
#pragma unroll
    for (int part = 0; part < Weights::kParts; ++part) {
      for_each_sum<Tile>([&](int i, int j, int k) {
        if (k == 0) weights.multiply(unscaled_[i][j], i, part, inputs[j]);
      });
      if constexpr (Tile::kIndex <= kLargestGroupedTile) {
        const int col = stage.col + part * kDepth;
        if (params_.period_of(col) != params_.period_of(col + kDepth)) settle(stage, part, sums);
      }
    }
  }

  __device__ void close(const Stage& stage, typename Tile::Sums& sums) {
    settle(stage, Weights::kParts - 1, sums);
  }

 private:
  static constexpr int kDepth = kSliceCols / Weights::kParts;

  __device__ void settle(const Stage& stage, int part, typename Tile::Sums& sums) {
    // A last part that is all padding may lie in a group of its own, whose scales are 0.
    const int col = min(part * kDepth, params_.weight.layout.coded - 1 - stage.col);
    const Quad of_features = stage.group(params_.weight.layout, col).scales(lane_index() / 4);
    const std::byte* of_rows =
        input_scales<kOperandBits, Tile>(stage, lane_index() % 4 * 2) + col / 32 * sizeof(float);
    for_each_sum<Tile>([&](int i, int j, int k) {
      const float scale = of_features.at[2 * i + k / 2] *
                          load_as<float>(of_rows + (8 * j + k % 2) * kInputScaleBytes);
      sums[i][j][k] = fmaf(static_cast<float>(unscaled_[i][j][k]), scale, sums[i][j][k]);
      unscaled_[i][j][k] = 0;
    });
  }

  const QuantizedGemmParams& params_;
  typename Tile::template Accumulators<typename Weights::Sum> unscaled_ = {};
};

template <class Weights>
QuantizedGemm scaled_gemm(int tile) {
  return gemm_for_tile<ScaledProduct, Weights, 0, 1, kLargestGroupedTile, kLargestTile>(tile);
}

}  // namespace sluice::kernels::cuda
