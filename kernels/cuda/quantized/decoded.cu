// Method::kDecoded, in the manner of MARLIN: codes become 16-bit weights in registers, by moving
// their bits into those of a float rather than by conversion instructions.
//
// A weight is rounded up to three times: its scale, its minimum and the result. Scales are first
// divided by the feature's exponent, which the sums regain, so that nothing leaves f16's range.
#include "kernels/cuda/primitives/pairs.cuh"
#include "kernels/cuda/quantized/gemm.cuh"

namespace sluice::kernels::cuda {
namespace {

// In each decoder, widen() makes a pair from bytes 0 and 1 of a quad, or from bytes 2 and 3.

// Under the exponent of 1024 in f16, or of 128 in bf16, a float's last place is worth 1. That
// constant goes away with the zero point, which is widened in the same way.
template <DType kNarrow>
struct Integers {
  static constexpr DType kType = kNarrow;
  static constexpr bool kHasOffsets = true;
  static constexpr std::uint32_t kWidenedZeros = kType == DType::kF16 ? 0x64006400 : 0x43004300;

  __device__ explicit Integers(CodeType /*code*/) {}

  static __device__ Codes load(const std::byte* panel, int bits) {
    if constexpr (kType == DType::kF16) return Codes::load<4, 8, 6, 5, 3, 2, 7>(panel, bits);
    return Codes::load<4, 6, 5, 3, 2, 7>(panel, bits);
  }

  static __device__ std::uint32_t widen(std::uint32_t quad, int pair) {
    return permute_bytes(quad, kWidenedZeros >> 24, pair == 0 ? 0x4140 : 0x4342);
  }
};

// bf16 has room for only seven bits. The eighth chooses between subtracting 128 and 256.
struct BytesAsBF16 {
  using Narrower = Integers<DType::kBF16>;
  static constexpr DType kType = DType::kBF16;
  static constexpr bool kHasOffsets = true;
  static constexpr std::uint32_t kWidenedZeros = Narrower::kWidenedZeros | kSigns;

  __device__ explicit BytesAsBF16(CodeType /*code*/) {}

  static __device__ Codes load(const std::byte* panel, int bits) {
    return Codes::load<8>(panel, bits);
  }

  static __device__ std::uint32_t widen(std::uint32_t quad, int pair) {
    return fma_pairs<kType>(Narrower::widen(~quad & 0x80808080U, pair), kOnes<kType> | kSigns,
                            Narrower::widen(quad & 0x7f7f7f7fU, pair));
  }
};

// A small float's exponent and mantissa go to the same places in a wide one, subnormals included.
// That leaves it too small by the difference of the biases, for which the scale makes up.
template <DType kNarrow>
class Floats {
  static constexpr int kMantissaBits = kNarrow == DType::kF16 ? 10 : 7;
  static constexpr int kBias = kNarrow == DType::kF16 ? 15 : 127;

 public:
  static constexpr DType kType = kNarrow;
  static constexpr bool kHasOffsets = false;

  __device__ explicit Floats(CodeType code)
      : to_top_(1U << (8 - code.bits)),
        to_place_(1U << (kMantissaBits - 7 + code.exponent_bits)),
        mask_(kSigns | 0x10001U * (code.top_bit() - 1) << (kMantissaBits - code.mantissa_bits())) {
    // Not an initializer: nvcc shows those to the host compiler, which lacks this intrinsic.
    gain_ = __int_as_float((127 + kBias - code.exponent_bias()) << 23);
  }

  static __device__ Codes load(const std::byte* panel, int bits) {
    return Codes::load<4, 6, 8>(panel, bits);
  }

  // Extending the sign puts a copy of it wherever the shift will need one.
  __device__ std::uint32_t widen(std::uint32_t quad, int pair) const {
    const std::uint32_t extended =
        permute_bytes(shifted(quad, to_top_), 0, pair == 0 ? 0x9180 : 0xb3a2);
    return shifted(extended, to_place_) & mask_;
  }

  __device__ float gain() const { return gain_; }

 private:
  // Multiplying takes the FMA pipe, and leaves the integer one to the permutes and masks.
  static __device__ std::uint32_t shifted(std::uint32_t bits, std::uint32_t power_of_two) {
    asm("mul.lo.u32 %0, %0, %1;" : "+r"(bits) : "r"(power_of_two));
    return bits;
  }

  std::uint32_t to_top_;
  std::uint32_t to_place_;
  std::uint32_t mask_;
  float gain_;
};

template <class Decoder, class Tile>
class DecodedProduct {
  static constexpr DType kType = Decoder::kType;

 public:
  static constexpr int kOperandBits = 16;

  __device__ DecodedProduct(const QuantizedGemmParams& params, const std::byte* table)
      : layout_(params.weight.layout),
        decoder_(layout_.code),
        inverse_exponents_(inverses(
            load_entries(ScaleType::kE8M0, table + layout_.exponents_at, lane_index() / 4))) {}

  __device__ void multiply(const Stage& stage, typename Tile::Sums& sums) const {
    const Codes codes = Decoder::load(stage.panel, layout_.code.bits);
    const Levels levels = load_levels(stage);
    const int lane = lane_index();
    const int line = Tile::warp_row() + lane % 8 + (kFragmentsAtOnce > 1 ? lane / 16 * 8 : 0);
    const std::uint32_t own_input = swizzled(line, lane / 8 % 2);

#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      Fragment weights[kPanelStrips];
#pragma unroll
      for (int i = 0; i < kPanelStrips; ++i) weights[i] = decode(codes, levels, i, step);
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
    const Quad exponents = inverses(inverse_exponents_);
    for_each_sum<Tile>([&](int i, int j, int k) { sums[i][j][k] *= exponents.at[2 * i + k / 2]; });
  }

 private:
  static constexpr int kFragmentsAtOnce = Tile::kRowFragments > 1 ? 2 : 1;

  // Pairs, for features g and g + 8 of each strip. Four lanes share those features, so lane 4g + t
  // works out only those of step t. That is the one place where the table's types matter.
  struct Levels {
    std::uint32_t scales[kPanelStrips];
    std::uint32_t offsets[kPanelStrips];  // minimums, or else negated zero points
  };

  static __device__ Quad inverses(Quad powers_of_two) {
#pragma unroll
    for (float& power : powers_of_two.at) {
      power = __int_as_float((254 << 23) - __float_as_int(power));
    }
    return powers_of_two;
  }

  static __device__ void narrow(const Quad& values, std::uint32_t (&pairs)[kPanelStrips]) {
    pairs[0] = pack<kType>(values.at[0], values.at[1]);
    pairs[1] = pack<kType>(values.at[2], values.at[3]);
  }

  __device__ Levels load_levels(const Stage& stage) const {
    const int g = lane_index() / 4;
    const Group group = stage.group(layout_, lane_index() % 4 * 16);
    const Quad scales = group.scales(g) * inverse_exponents_;
    Levels levels{};
    if constexpr (!Decoder::kHasOffsets) {
      narrow(scales * quad_of(decoder_.gain()), levels.scales);
    } else if (narrow(scales, levels.scales); layout_.offset == Offset::kMinimum) {
      narrow(group.minimums(g) * inverse_exponents_, levels.offsets);
    } else {
      const std::uint32_t zeros = group.zero_codes(g);
#pragma unroll
      for (int i = 0; i < kPanelStrips; ++i) levels.offsets[i] = Decoder::widen(zeros, i) ^ kSigns;
    }
    return levels;
  }

  __device__ Fragment decode(const Codes& codes, const Levels& levels, int strip, int step) const {
    const std::uint32_t scales = __shfl_sync(kAllLanes, levels.scales[strip], step, 4);
    std::uint32_t zeros = 0;
    std::uint32_t minimums = 0;
    if constexpr (Decoder::kHasOffsets) {
      const std::uint32_t offsets = __shfl_sync(kAllLanes, levels.offsets[strip], step, 4);
      const bool has_minimums = layout_.offset == Offset::kMinimum;
      zeros = has_minimums ? Decoder::kWidenedZeros ^ kSigns : offsets;
      minimums = has_minimums ? offsets : 0;
    }

    Fragment fragment;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int r = word % 2;
      std::uint32_t values = decoder_.widen(codes.quads[strip][4 * r + step], word / 2);
      if constexpr (Decoder::kHasOffsets) {
        values = fma_pairs<kType>(values, kOnes<kType>, repeated(zeros, r));
        fragment.words[word] = fma_pairs<kType>(values, repeated(scales, r), repeated(minimums, r));
      } else {
        fragment.words[word] = fma_pairs<kType>(values, repeated(scales, r), kSigns);
      }
    }
    return fragment;
  }

  const PanelLayout& layout_;
  Decoder decoder_;
  Quad inverse_exponents_;
};

template <class Decoder>
QuantizedGemm with_decoder(int tile) {
  return gemm_for_tile<DecodedProduct, Decoder, 0, 1, kLargestTile>(tile);
}

}  // namespace

QuantizedGemm decoded_gemm(DType type, CodeType code, int tile) {
  if (type == DType::kF16) {
    return code.is_integer() ? with_decoder<Integers<DType::kF16>>(tile)
                             : with_decoder<Floats<DType::kF16>>(tile);
  }
  if (!code.is_integer()) return with_decoder<Floats<DType::kBF16>>(tile);
  return code.bits == 8 ? with_decoder<BytesAsBF16>(tile)
                        : with_decoder<Integers<DType::kBF16>>(tile);
}

}  // namespace sluice::kernels::cuda
