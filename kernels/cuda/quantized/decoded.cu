// Method::kDecoded by mma, for any GPU.
#include "kernels/cuda/quantized/decoders.cuh"

namespace sluice::kernels::cuda {
namespace {

template <class Decoder, class Tile>
class DecodedProduct {
  static constexpr DType kType = Decoder::kType;

 public:
  static constexpr int kOperandBits = 16;

  __device__ DecodedProduct(const QuantizedGemmParams& params, const std::byte* table)
      : weights_(params.weight.layout, table) {}

  __device__ void multiply(const Stage& stage, typename Tile::Sums& sums) const {
    const auto slice = weights_.load(stage);
    const int lane = lane_index();
    const int line = Tile::warp_row() + lane % 8 + (kFragmentsAtOnce > 1 ? lane / 16 * 8 : 0);
    const std::uint32_t own_input = swizzled(line, lane / 8 % 2);

#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      Fragment weights[kPanelStrips];
#pragma unroll
      for (int i = 0; i < kPanelStrips; ++i) weights[i] = weights_.decode(slice, i, step);
#pragma unroll
      for (int first = 0; first < Tile::kRowFragments; first += kFragmentsAtOnce) {
        std::uint32_t inputs[2 * kFragmentsAtOnce];
        load_matrices(inputs, shared_address(stage.inputs) + at_step(own_input, step) +
                                  first * 8 * kLineBytes);
#pragma unroll
        for (int n = 0; n < kPanelStrips * kFragmentsAtOnce; ++n) {
          const int i = n % kPanelStrips;
          const int j = n / kPanelStrips;
          mma<kType>(sums[i][first + j], weights[i].words, inputs[2 * j], inputs[2 * j + 1]);
        }
      }
    }
  }

  __device__ void close(const Stage& /*stage*/, typename Tile::Sums& sums) const {
    weights_.regain_exponents(sums);
  }

 private:
  static constexpr int kFragmentsAtOnce = Tile::kRowFragments > 1 ? 2 : 1;

  DecodedWeights<Decoder, Tile> weights_;
};

}  // namespace

QuantizedGemm decoded_gemm(DType type, CodeType code, int tile) {
  return with_decoder(type, code, [&]<class Decoder>(std::type_identity<Decoder>) {
    return gemm_for_tile<DecodedProduct, Decoder, 0, 1, kLargestTile>(tile);
  });
}

}  // namespace sluice::kernels::cuda
