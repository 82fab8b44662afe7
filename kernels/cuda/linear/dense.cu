// The GEMM for weights of bf16 or f16, which tensor cores take as they are.
#include <array>
#include <utility>

#include "kernels/cuda/linear/gemm.cuh"

namespace sluice::kernels::cuda {
namespace {

template <DType kWeightType, class Tile>
class DenseReader {
  using Copier = SliceCopier<Tile::kFeatures, Tile::kThreads>;

 public:
  using Source = DenseWeight;
  using Packed = WeightFragment;

  static constexpr DType kType = kWeightType;
  static constexpr int kStageBytes = Copier::kBytes;

  __device__ DenseReader(const DenseWeight& weight, const Share& share, const Window& window)
      : copier_(share.own(weight.data) + std::ptrdiff_t{share.first_feature} * weight.pitch,
                weight.pitch, window, [](int line) { return line; }),
        offset_(swizzled(Tile::warp_feature() + lane_index() % 16, lane_index() / 16)) {}

  __device__ void fetch_next(std::uint32_t stage) { copier_.fetch_next(stage); }
  __device__ void prefetch(int slices) const { copier_.prefetch(slices); }

  __device__ Packed read(std::uint32_t stage, int step, int fragment) const {
    Packed packed;
    load_matrices(packed.pairs, stage + at_step(offset_, step) + fragment * 16 * kLineBytes);
    return packed;
  }

  static __device__ WeightFragment decode(const Packed& packed) { return packed; }

 private:
  Copier copier_;
  std::uint32_t offset_;  // within a stage, of this lane's ldmatrix row
};

template <DType kType, int... kIndex>
auto for_every_tile(std::integer_sequence<int, kIndex...> /*tiles*/) {
  return std::array{gemm_kernel<DenseReader<kType, Geometry<kIndex>>, Geometry<kIndex>>()...};
}

}  // namespace

GemmKernel<DenseWeight> dense_gemm(DType type, int tile) {
  const std::make_integer_sequence<int, kTiles.size()> tiles;
  return type == DType::kBF16 ? for_every_tile<DType::kBF16>(tiles)[tile]
                              : for_every_tile<DType::kF16>(tiles)[tile];
}

}  // namespace sluice::kernels::cuda
