// Method::kInt4, for sm_80 to sm_89. Later GPUs emulate the instruction, slowly.
#include "kernels/cuda/quantized/scaled.cuh"

namespace sluice::kernels::cuda {
namespace {

class Int4 {
 public:
  using Sum = int;
  static constexpr int kOperandBits = 4;
  static constexpr int kParts = 1;

  // Flipping the top bit turns offset binary into two's complement.
  __device__ Int4(const PanelLayout& /*layout*/, const Stage& stage) {
#pragma unroll
    for (int strip = 0; strip < kPanelStrips; ++strip) {
      fragments_[strip] = nibble_fragment(stage.panel, strip);
#pragma unroll
      for (std::uint32_t& word : fragments_[strip].words) word ^= 0x88888888U;
    }
  }

  __device__ void multiply(Sum (&c)[4], int strip, int /*part*/, const InputWords<4>& b) const {
    const auto& a = fragments_[strip].words;
    asm volatile(
        "mma.sync.aligned.m16n8k64.row.col.s32.s4.s4.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.at[0]), "r"(b.at[1]));
  }

 private:
  Fragment fragments_[kPanelStrips];
};

}  // namespace

QuantizedGemm int4_gemm(int tile) { return scaled_gemm<Int4>(tile); }

}  // namespace sluice::kernels::cuda
