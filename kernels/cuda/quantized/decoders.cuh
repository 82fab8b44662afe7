// Method::kDecoded, in the manner of MARLIN: codes become 16-bit weights in registers, by moving
// their bits into those of a float rather than by conversion instructions.
//
// A weight is rounded up to three times: its scale, its minimum and the result. Scales are first
// divided by the feature's exponent, which the sums regain, so that nothing leaves f16's range.
#pragma once

#include <type_traits>

#include "kernels/cuda/primitives/pairs.cuh"
#include "kernels/cuda/quantized/gemm.cuh"

namespace sluice::kernels::cuda {

// In each decoder, widen() makes a pair from bytes 0 and 1 of a quad, or from bytes 2 and 3.

// Under the exponent of 1024 in f16, or of 128 in bf16, a float's last place is worth 1. That
// constant goes away with the zero point, which is widened in the same way.
template <DType kNarrow>
struct Integers {
  static constexpr DType kType = kNarrow;
  static constexpr bool kHasOffsets = true;
  static constexpr std::uint32_t kWidenedZeros = kType == DType::kF16 ? 0x64006400 : 0x43004300;

  __device__ explicit Integers(CodeType /*code*/) {}

  template <class Loaded>
  static __device__ Loaded load(const std::byte* strip, int bits) {
    if constexpr (kType == DType::kF16)
      return Loaded::template load<4, 8, 6, 5, 3, 2, 7>(strip, bits);
    return Loaded::template load<4, 6, 5, 3, 2, 7>(strip, bits);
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

  template <class Loaded>
  static __device__ Loaded load(const std::byte* strip, int bits) {
    return Loaded::template load<8>(strip, bits);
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

  template <class Loaded>
  static __device__ Loaded load(const std::byte* strip, int bits) {
    return Loaded::template load<4, 6, 8>(strip, bits);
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

// Returns visit(std::type_identity<Decoder>), for the decoder that such a weight needs.
template <class Visit>
auto with_decoder(DType type, CodeType code, const Visit& visit) {
  if (type == DType::kF16) {
    return code.is_integer() ? visit(std::type_identity<Integers<DType::kF16>>{})
                             : visit(std::type_identity<Floats<DType::kF16>>{});
  }
  if (!code.is_integer()) return visit(std::type_identity<Floats<DType::kBF16>>{});
  return code.bits == 8 ? visit(std::type_identity<BytesAsBF16>{})
                        : visit(std::type_identity<Integers<DType::kBF16>>{});
}

// A warp's strips of a panel, as the A operands of mma or wgmma.
template <class Decoder, class Tile>
class DecodedWeights {
  static constexpr DType kType = Decoder::kType;
  static constexpr int kStrips = Tile::kFeatureFragments;

 public:
  // Pairs, for features g and g + 8 of each strip. Four lanes share those features, so lane 4g + t
  // works out only those of step t. That is the one place where the table's types matter.
  struct Levels {
    std::uint32_t scales[kStrips];
    std::uint32_t offsets[kStrips];  // minimums, or else negated zero points
  };

  struct Slice {
    StripCodes<kStrips> codes;
    Levels levels;
  };

  __device__ DecodedWeights(const PanelLayout& layout, const std::byte* table)
      : layout_(layout),
        decoder_(layout.code),
        inverse_exponents_(inverses(own_entries<Tile>(
            load_entries(ScaleType::kE8M0, table + layout.exponents_at, lane_index() / 4)))) {}

  __device__ Slice load(const Stage& stage) const {
    const std::byte* strip = stage.panel + Tile::first_strip() * layout_.strip_bytes();
    return {Decoder::template load<StripCodes<kStrips>>(strip, layout_.code.bits),
            load_levels(stage)};
  }

  __device__ Fragment decode(const Slice& slice, int strip, int step) const {
    const auto& [codes, levels] = slice;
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

  __device__ void regain_exponents(typename Tile::Sums& sums) const {
    const Quad exponents = inverses(inverse_exponents_);
    for_each_sum<Tile>([&](int i, int j, int k) { sums[i][j][k] *= exponents.at[2 * i + k / 2]; });
  }

 private:
  static __device__ Quad inverses(Quad powers_of_two) {
#pragma unroll
    for (float& power : powers_of_two.at) {
      power = __int_as_float((254 << 23) - __float_as_int(power));
    }
    return powers_of_two;
  }

  static __device__ void narrow(const Quad& values, std::uint32_t (&pairs)[kStrips]) {
#pragma unroll
    for (int i = 0; i < kStrips; ++i)
      pairs[i] = pack<kType>(values.at[2 * i], values.at[2 * i + 1]);
  }

  __device__ Levels load_levels(const Stage& stage) const {
    const int g = lane_index() / 4;
    const Group group = stage.group(layout_, lane_index() % 4 * 16);
    const Quad scales = own_entries<Tile>(group.scales(g)) * inverse_exponents_;
    Levels levels{};
    if constexpr (!Decoder::kHasOffsets) {
      narrow(scales * quad_of(decoder_.gain()), levels.scales);
    } else if (narrow(scales, levels.scales); layout_.offset == Offset::kMinimum) {
      narrow(own_entries<Tile>(group.minimums(g)) * inverse_exponents_, levels.offsets);
    } else {
      const std::uint32_t zeros = group.zero_codes(g) >> 16 * Tile::first_strip();
#pragma unroll
      for (int i = 0; i < kStrips; ++i) levels.offsets[i] = Decoder::widen(zeros, i) ^ kSigns;
    }
    return levels;
  }

  const PanelLayout& layout_;
  Decoder decoder_;
  Quad inverse_exponents_;
};

}  // namespace sluice::kernels::cuda
