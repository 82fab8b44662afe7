// Method::kFp8, for sm_89 and later.
#include "kernels/cuda/quantized/scaled.cuh"

namespace sluice::kernels::cuda {
namespace {

class Fp8 {
 public:
  using Sum = float;
  static constexpr int kOperandBits = 8;
  static constexpr int kParts = 1;

  __device__ Fp8(const PanelLayout& /*layout*/, const Stage& stage)
      : codes_(Codes::load<8>(stage.panel, 8)) {}

  // FP8 tensor cores may keep far fewer bits of a sum than f32 has. So each slice is summed from
  // zero, and then added outside them.
  __device__ void multiply(Sum (&sums)[4], int strip, int /*part*/, const InputWords<8>& b) const {
    float c[4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Fragment a = byte_fragment(codes_, strip, half);
      asm volatile(
          "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.at[2 * half]),
            "r"(b.at[2 * half + 1]));
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) sums[k] += c[k];
  }

 private:
  Codes codes_;
};

}  // namespace

QuantizedGemm fp8_gemm(int tile) {
  return gemm_for_tile<ScaledProduct, Fp8, 0, 1, kLargestGroupedTile>(tile);
}

}  // namespace sluice::kernels::cuda
