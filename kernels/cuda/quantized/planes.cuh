// From the bit planes of a staged panel to quads of codes in registers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/primitives/warp.cuh"
#include "kernels/cuda/quantized/table.cuh"

namespace sluice::kernels::cuda {

// Loads this lane's words of a plane, which are as many as it has bits.
template <int kWidth>
__device__ __forceinline__ void load_plane(const std::byte* strip, int first_bit,
                                           std::uint32_t (&words)[kWidth]) {
  const Plane plane{kWidth, first_bit};
  const std::byte* own = strip + plane.offset(lane_index(), 0);
  if constexpr (kWidth == 1) {
    words[0] = load_as<std::uint32_t>(own);
  } else if constexpr (kWidth == 2) {
    const auto two = load_as<uint2>(own);
    words[0] = two.x;
    words[1] = two.y;
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; i += 4) {
      const auto four = load_as<uint4>(strip + plane.offset(lane_index(), i));
      words[i] = four.x;
      words[i + 1] = four.y;
      words[i + 2] = four.z;
      words[i + 3] = four.w;
    }
  }
}

// A shift and a LOP3 for each quad.
template <int kBits, int kWidth>
__device__ __forceinline__ void add_plane(const std::byte* strip,
                                          std::uint32_t (&quads)[kLaneQuads]) {
  if constexpr ((kBits & kWidth) != 0) {
    constexpr Plane kPlane = Plane::of(kBits, kWidth);
    std::uint32_t words[kWidth];
    load_plane(strip, kPlane.first_bit, words);
#pragma unroll
    for (int quad = 0; quad < kLaneQuads; ++quad) {
      const std::uint32_t word = words[quad * kWidth / 8];
      const int up = kPlane.first_bit - kPlane.shift(quad);
      quads[quad] |= (up >= 0 ? word << up : word >> -up) & kPlane.mask() << kPlane.first_bit;
    }
  }
}

// A lane's share of some strips of a slice, with a byte for each code.
template <int kStrips>
struct StripCodes {
  std::uint32_t quads[kStrips][kLaneQuads];

  // `bits` is one of the template's arguments, the likeliest first. Choosing here costs a uniform
  // branch for each slice, and lets all widths share the rest of a kernel.
  template <int kBits, int... kOthers>
  static __device__ StripCodes load(const std::byte* first, int bits) {
    if constexpr (sizeof...(kOthers) > 0) {
      if (bits != kBits) return load<kOthers...>(first, bits);
    }
    StripCodes codes{};
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const std::byte* strip = first + i * 128 * kBits;
      add_plane<kBits, 8>(strip, codes.quads[i]);
      add_plane<kBits, 4>(strip, codes.quads[i]);
      add_plane<kBits, 2>(strip, codes.quads[i]);
      add_plane<kBits, 1>(strip, codes.quads[i]);
    }
    return codes;
  }
};

using Codes = StripCodes<kPanelStrips>;

// The A operand of an mma of any type.
struct Fragment {
  std::uint32_t words[4];
};

// Of 8-bit codes, for half of a slice.
__device__ __forceinline__ Fragment byte_fragment(const Codes& codes, int strip, int half) {
  const auto& quads = codes.quads[strip];
  return {{quads[2 * half], quads[4 + 2 * half], quads[2 * half + 1], quads[5 + 2 * half]}};
}

// Of 4-bit codes, for a whole slice. They stay packed.
__device__ __forceinline__ Fragment nibble_fragment(const std::byte* panel, int strip) {
  std::uint32_t words[4];
  load_plane(panel + strip * 128 * 4, 0, words);
  return {{words[0], words[2], words[1], words[3]}};
}

}  // namespace sluice::kernels::cuda
