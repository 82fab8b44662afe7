// The block-scaled methods, for sm_120a. The instruction takes a word of scales for each operand,
// with a byte for each group. Lane 4g + t gives those of feature g + 8 * (t % 2), and of row g.
#include "kernels/cuda/primitives/pairs.cuh"
#include "kernels/cuda/quantized/scaled.cuh"

namespace sluice::kernels::cuda {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses): an instruction is a string literal
#define SLUICE_BLOCK_SCALED_MMA(form)                                                           \
  asm volatile("mma.sync.aligned." form                                                         \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3},"               \
               " %10, {0, 0}, %11, {0, 0};"                                                     \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                 \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[0]), \
                 "r"(b[1]), "r"(a_scales), "r"(b_scales))
// NOLINTEND(bugprone-macro-parentheses)

struct Nvfp4 {
  static constexpr int kOperandBits = 4;
  static constexpr int kGroup = 16;

  static __device__ void mma(float (&c)[4], const Fragment& a, const std::uint32_t* b,
                             std::uint32_t a_scales, std::uint32_t b_scales) {
    SLUICE_BLOCK_SCALED_MMA(
        "kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue4m3");
  }
};

struct Mxfp4 {
  static constexpr int kOperandBits = 4;
  static constexpr int kGroup = 32;

  static __device__ void mma(float (&c)[4], const Fragment& a, const std::uint32_t* b,
                             std::uint32_t a_scales, std::uint32_t b_scales) {
    SLUICE_BLOCK_SCALED_MMA(
        "kind::mxf4nvf4.block_scale.scale_vec::2X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0");
  }
};

struct Mxfp8 {
  static constexpr int kOperandBits = 8;
  static constexpr int kGroup = 32;

  static __device__ void mma(float (&c)[4], const Fragment& a, const std::uint32_t* b,
                             std::uint32_t a_scales, std::uint32_t b_scales) {
    SLUICE_BLOCK_SCALED_MMA(
        "kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32.row.col.f32.e4m3.e4m3.f32.ue8m0");
  }
};

#undef SLUICE_BLOCK_SCALED_MMA

template <class Format, class Tile>
class BlockScaledProduct {
 public:
  static constexpr int kOperandBits = Format::kOperandBits;

  __device__ BlockScaledProduct(const QuantizedGemmParams& params, const std::byte* /*table*/)
      : layout_(params.weight.layout) {}

  __device__ void multiply(const Stage& stage, typename Tile::Sums& sums) const {
    Fragment weights[kPanelStrips][kParts];
    std::uint32_t scales[kPanelStrips];
#pragma unroll
    for (int i = 0; i < kPanelStrips; ++i) {
      if constexpr (kParts == 1) {
        weights[i][0] = nibble_fragment(stage.panel, i);
      } else {
        const Codes codes = Codes::load<8>(stage.panel, 8);
        weights[i][0] = byte_fragment(codes, i, 0);
        weights[i][1] = byte_fragment(codes, i, 1);
      }
      scales[i] = weight_scales(stage, i);
    }

#pragma unroll
    for (int j = 0; j < Tile::kRowFragments; ++j) {
      const auto inputs = load_inputs<kOperandBits, Tile>(stage, j);
      const auto own =
          load_as<std::uint32_t>(input_scales<kOperandBits, Tile>(stage, 8 * j + lane_index() / 4));
#pragma unroll
      for (int n = 0; n < kParts * kPanelStrips; ++n) {
        const int i = n % kPanelStrips;
        const int part = n / kPanelStrips;
        Format::mma(sums[i][j], weights[i][part], &inputs.at[2 * part], scales[i] >> 8 * part,
                    own >> 8 * part);
      }
    }
  }

  __device__ void close(const Stage& /*stage*/, typename Tile::Sums& /*sums*/) const {}

 private:
  static constexpr int kParts = kOperandBits / 4;

  // Takes one feature's byte from the word that each group has for the lane's four.
  __device__ std::uint32_t weight_scales(const Stage& stage, int strip) const {
    const std::uint32_t selectors = 0x40 + 0x11 * (2 * strip + lane_index() % 2);
    const auto two_groups = [&](int first) {
      const auto word = [&](int group) {
        const std::byte* record = stage.group(layout_, group * Format::kGroup).record;
        return load_as<std::uint32_t>(record + lane_index() / 4 * 4);
      };
      return permute_bytes(word(first), word(first + 1), selectors);
    };
    if constexpr (Format::kGroup == 32) return two_groups(0);
    return permute_bytes(two_groups(0), two_groups(2), 0x5410);
  }

  const PanelLayout& layout_;
};

template <class Format>
QuantizedGemm with_format(int tile) {
  return gemm_for_tile<BlockScaledProduct, Format, 0, 1, kLargestTile>(tile);
}

}  // namespace

QuantizedGemm block_scaled_gemm(Method method, int tile) {
  if (method == Method::kNvfp4) return with_format<Nvfp4>(tile);
  return method == Method::kMxfp4 ? with_format<Mxfp4>(tile) : with_format<Mxfp8>(tile);
}

}  // namespace sluice::kernels::cuda
