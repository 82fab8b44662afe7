// The vector vocabulary of the routines, which are compiled once for each value of SLUICE_ISA.
//
// An instruction set supplies Reg and Bits, splat, fma, the f16 conversions and these:
//
//   kReadStreams       how many pages its processors should fetch from at once
//   load_s8            widens a byte to each lane, with its sign
//   look_up            replaces each byte, which is below 16, with that entry of a table
//   add_word_products  adds to each lane the products of its two pairs of int16
//   add_byte_products  the same for four codes up to kLargestByte and four int8, but to a sum that
//                      only byte_sum() can read
//   byte_start         such a sum, given its parts for the front and the back two of the four. In
//                      the end it must be that of weights whose magnitudes add up to kByteSumLimit
//
// The rest is the compiler's vector arithmetic. All of it is exact or exactly rounded IEEE, so a
// lane's bits never depend on the set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include SLUICE_ISA_HEADER

// Arrays of Reg stay in registers only if every loop over them is unrolled.
#define SLUICE_UNROLL _Pragma("GCC unroll 16")

namespace sluice::kernels::cpu::SLUICE_ISA {

using Ints = std::int32_t __attribute__((vector_size(sizeof(Reg))));

template <class Vector = Reg>
Vector load(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(float* to, Reg value) { std::memcpy(to, &value, sizeof value); }

inline Reg as_float(Bits bits) { return __builtin_bit_cast(Reg, bits); }
inline Bits as_bits(Reg value) { return __builtin_bit_cast(Bits, value); }
inline Ints as_ints(Bits bits) { return __builtin_bit_cast(Ints, bits); }
inline Reg to_float(Ints ints) { return __builtin_convertvector(ints, Reg); }

template <int Gap, class Vector, int... Lane>
Vector swap_lanes(Vector value, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (Lane ^ Gap)...);
}

// Folds the lanes in halves.
template <int Gap = kWidth / 2, class Vector, class Combine>
[[gnu::always_inline]] inline auto across_lanes(Vector value, const Combine& combine) {
  value = combine(value, swap_lanes<Gap>(value, std::make_integer_sequence<int, kWidth>{}));
  if constexpr (Gap == 1) {
    return value[0];
  } else {
    return across_lanes<Gap / 2>(value, combine);
  }
}

// Hides what `pointer` points to. In a loop that updates more sums than there are registers, the
// compiler would otherwise keep a second copy of them on the stack.
template <class T>
[[gnu::always_inline]] inline T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// Both return `a` if either is NaN.
inline Reg max(Reg a, Reg b) { return b > a ? b : a; }
inline Reg min(Reg a, Reg b) { return b < a ? b : a; }

// Within 1 ulp. Gives 0 where the result would be subnormal, and levels off at e^88.
[[gnu::always_inline]] inline Reg exp(Reg x) {
  const Reg lowest = splat(-87.0F);
  const Reg bounded = min(max(x, lowest), splat(88.0F));

  // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
  const Reg rounder = splat(0x1.8p23F);
  const Reg shifted = fma(bounded, splat(0x1.715476p0F), rounder);
  const Reg doublings = shifted - rounder;
  Reg rest = fma(doublings, splat(-0x1.62e43p-1F), bounded);
  rest = fma(doublings, splat(0x1.05c61p-29F), rest);

  Reg series = splat(1.0F / 5040);
  SLUICE_UNROLL
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = fma(series, rest, splat(term));
  }
  return x < lowest ? Reg{} : series * as_float((as_bits(shifted) + 127) << 23);
}

// Sums of products, held in registers.
template <int Rows, int Cols>
struct Tile {
  Reg at[Rows][Cols] = {};

  // at[r][c] += scalars[r * stride] * vectors[c]
  [[gnu::always_inline]] void add(const float* scalars, int stride, const Reg (&vectors)[Cols]) {
    SLUICE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Reg scalar = splat(scalars[r * stride]);
      SLUICE_UNROLL
      for (int c = 0; c < Cols; ++c) at[r][c] = fma(scalar, vectors[c], at[r][c]);
    }
  }
};

// The tallest tile takes three quarters of the registers and leaves the rest for its operands.
inline constexpr int kTileCols = kRegisters == 32 && kWidth == 4 ? 4 : 2;
inline constexpr int kTileRows = kRegisters * 3 / 4 / kTileCols;

// Calls `body` with `value`, which is one of those listed, as a compile-time constant.
template <auto First, auto... Others, class Value, class Body>
auto with_constant(Value value, const Body& body) {
  if constexpr (sizeof...(Others) > 0) {
    if (value != First) return with_constant<Others...>(value, body);
  }
  return body(std::integral_constant<Value, First>{});
}

// Calls `body` with `rows`, from 1 to kTileRows, as a compile-time constant.
template <int Rows = kTileRows, class Body>
[[gnu::always_inline]] inline void with_rows(int rows, const Body& body) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return with_rows<Rows - 1>(rows, body);
  }
  body(std::integral_constant<int, Rows>{});
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
