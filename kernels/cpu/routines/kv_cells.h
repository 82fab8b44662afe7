// How one head's keys or values go into the cache and come back, for each KvType. What load() gives
// is to be multiplied by unit(), which attention does once for a whole sum.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd/simd.h"
#include "kernels/ops.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

struct F16Cells {
  using Cell = std::uint16_t;

  F16Cells(const KvPages& /*pages*/, int /*head*/) {}

  static float unit() { return 1; }
  static Reg load(const Cell* from) { return load_f16(from); }

  // Saturates, since one infinity in the cache would turn even a weight of 0 into NaN.
  static void store(Cell* to, Reg x) {
    store_f16(to, min(max(x, splat(-kLargestF16)), splat(kLargestF16)));
  }
};

class E4M3Cells {
 public:
  using Cell = std::uint8_t;

  // `head` is an index into KvPages::scales.
  E4M3Cells(const KvPages& pages, int head)
      : scale_(pages.scales == nullptr ? 1 : pages.scales[head]) {}

  float unit() const { return 256 * scale_; }

  // Moves the fields into an f16's. An f32's would take a product with subnormals, which is slow.
  static Reg load(const Cell* from) {
    using Halves = std::uint16_t __attribute__((vector_size(2 * kWidth)));
    Halves bits{};
    SLUICE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): the sign is meant to spread
      bits[i] = static_cast<std::int8_t>(from[i]);
    }
    bits <<= 7;
    // The exponent's top bit is now a copy of the sign. Clear it, unless a NaN carries into it.
    bits ^= (bits + 0x80) & 0x4000;
    std::uint16_t halves[kWidth];
    std::memcpy(halves, &bits, sizeof bits);
    return load_f16(halves);
  }

  void store(Cell* to, Reg x) const {
    const Bits scaled = as_bits(x / scale_);
    const Reg magnitude = min(as_float(scaled & 0x7fffffff), splat(kLargest));
    const Bits bits = as_bits(magnitude);
    const Bits normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    // Floats near 2^14 are spaced as E4M3's subnormals are, so the addition does the rounding.
    const Bits subnormal = as_bits(magnitude + 0x1p14F) & 0xf;
    const Bits codes = magnitude < 0x1p-6F    ? subnormal
                       : magnitude >= 0x1p-6F ? normal
                                              : Bits{} + 0x7f;
    for (int i = 0; i < kWidth; ++i) to[i] = codes[i] | scaled[i] >> 31 << 7;
  }

 private:
  static constexpr float kLargest = kE4M3.largest();

  float scale_;
};

}  // namespace sluice::kernels::cpu::SLUICE_ISA
