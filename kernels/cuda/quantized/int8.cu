// Method::kInt8: integer codes of any width, less their zero points, on s8 tensor cores.
#include "kernels/cuda/primitives/pairs.cuh"
#include "kernels/cuda/quantized/scaled.cuh"

namespace sluice::kernels::cuda {
namespace {

class Int8 {
 public:
  using Sum = int;
  static constexpr int kOperandBits = 8;
  static constexpr int kParts = 2;

  // code + 128 - zero never leaves its byte, and flipping the top bit then takes the 128 away.
  __device__ Int8(const PanelLayout& layout, const Stage& stage)
      : codes_(Codes::load<8, 4, 6, 5, 3, 2, 7>(stage.panel, layout.code.bits)) {
    constexpr std::uint32_t kTopBits = 0x80808080U;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const std::uint32_t lifts =
          kTopBits - stage.group(layout, 32 * part).zero_codes(lane_index() / 4);
#pragma unroll
      for (int feature = 0; feature < kQuad; ++feature) {
        const std::uint32_t lift = permute_bytes(lifts, 0, 0x1111 * feature);
        std::uint32_t* quads = &codes_.quads[feature / 2][feature % 2 * 4 + 2 * part];
        quads[0] = (quads[0] + lift) ^ kTopBits;
        quads[1] = (quads[1] + lift) ^ kTopBits;
      }
    }
  }

  __device__ void multiply(Sum (&c)[4], int strip, int part, const InputWords<8>& b) const {
    const Fragment a = byte_fragment(codes_, strip, part);
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.at[2 * part]),
          "r"(b.at[2 * part + 1]));
  }

 private:
  Codes codes_;
};

}  // namespace

QuantizedGemm int8_gemm(int tile) { return scaled_gemm<Int8>(tile); }

}  // namespace sluice::kernels::cuda
