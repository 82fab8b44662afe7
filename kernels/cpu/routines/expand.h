// Expands a piece of a quantized strip into the first-level cache, in a form that can be
// multiplied. Every format ends as one of three forms, so three products serve them all.
#pragma once

#include <array>

#include "kernels/cpu/code_layout.h"
#include "kernels/cpu/routines/linear.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

// What a lane of an expanded line holds: four inputs of one row, two, or one.
enum class Form : std::uint8_t { kBytes, kWords, kFloats };

inline constexpr int kPieceInputs = 128;
inline constexpr int kLineRegs = kStripRows / kWidth;

struct Piece {
  // Of each group: weight = scale * value + offset.
  Reg scales[kPieceInputs / kGroupMultiple][kLineRegs];
  Reg offsets[kPieceInputs / kGroupMultiple][kLineRegs];
  Bits lines[kPieceInputs][kLineRegs];
};

// What the integer forms add to a code's steps, since x86 wants its bytes unsigned.
constexpr int bias_of(CodeType code, Form form) {
  if (code == kE2M1) return code.steps(code.largest_code());
  if (!code.is_integer() || (form == Form::kBytes && code.largest_code() > kLargestByte)) return 0;
  return code.top_bit();
}

// The narrowest form in which a span's sum cannot overflow.
constexpr Form integer_form(CodeType code, int span) {
  if (code == kE4M3) return Form::kFloats;
  if (!code.is_integer() && code != kE2M1) return Form::kWords;
  const int magnitude = code.is_integer() ? code.top_bit() : code.steps(code.largest_code());
  return magnitude * span <= kByteSumLimit ? Form::kBytes : Form::kWords;
}

inline Form form_of(const CodeLayout& layout) {
  return layout.sums_integers() ? integer_form(layout.format.code, layout.span()) : Form::kFloats;
}

// An E4M3 in the top byte of each lane. Moving its fields into an f32's leaves a fixed factor.
inline Reg e4m3_at_top(Bits bits) {
  return as_float(__builtin_bit_cast(Bits, as_ints(bits) >> 4) & 0x87f00000) * 0x1p120F;
}

template <DType Type>
void widen_line(const std::byte* line, Reg (&out)[kLineRegs]) {
  SLUICE_UNROLL
  for (int i = 0; i < kLineRegs / 2; ++i)
    widen<Type>(line, i * kWidth, out[i], out[kLineRegs / 2 + i]);
}

template <ScaleType Type>
[[gnu::always_inline]] inline void widen_scales(const std::byte* line, Reg (&out)[kLineRegs]) {
  if constexpr (size_of(Type) > 1) {
    widen_line<static_cast<DType>(Type)>(line, out);
  } else {
    SLUICE_UNROLL
    for (int i = 0; i < kLineRegs; ++i) {
      const Bits bytes = load_s8(line + i * kWidth);
      out[i] = Type == ScaleType::kF8     ? e4m3_at_top(bytes << 24)
               : Type == ScaleType::kE8M0 ? as_float((bytes & 0xff) << 23)
                                          : to_float(as_ints(bytes));
    }
  }
}

// Expands the groups that hold `count` inputs from number `first` of a chunk.
template <ScaleType Type, Offset Kind>
void expand_scales(const CodeLayout& layout, const std::byte* chunk, int first, int count,
                   Piece& piece) {
  constexpr bool kHasMinimums = Kind == Offset::kMinimum;
  const bool has_supers = layout.format.super_scales;
  Reg supers[2][kLineRegs] = {};
  if (has_supers) widen_scales<ScaleType::kF16>(chunk, supers[0]);
  if (has_supers && kHasMinimums) widen_scales<ScaleType::kF16>(chunk + 2 * kStripRows, supers[1]);

  constexpr int kGroupBytes = group_bytes(Type, Kind);
  const Reg middle = splat(static_cast<float>(layout.format.code.top_bit()));
  const std::byte* line = chunk + layout.groups_offset() + layout.group_of(first) * kGroupBytes;
  const int groups = layout.groups_in(count);
  for (int group = 0; group < groups; ++group, line += kGroupBytes) {
    Reg scales[kLineRegs];
    Reg offsets[kLineRegs] = {};
    widen_scales<Type>(line, scales);
    if constexpr (Kind != Offset::kNone) {
      widen_scales<(kHasMinimums ? Type : ScaleType::kInt8)>(line + kStripRows * size_of(Type),
                                                             offsets);
    }
    SLUICE_UNROLL
    for (int i = 0; i < kLineRegs; ++i) {
      const Reg scale = has_supers ? scales[i] * supers[0][i] : scales[i];
      piece.scales[group][i] = scale;
      if constexpr (kHasMinimums) {
        const Reg minimum = has_supers ? offsets[i] * supers[1][i] : offsets[i];
        piece.offsets[group][i] = fma(scale, middle, minimum);
      } else if constexpr (Kind == Offset::kZeroPoint) {
        piece.offsets[group][i] = offsets[i] * -scale;
      }
    }
  }
}

inline auto scale_expander_for(const Quantization& format) {
  using enum ScaleType;
  const auto among_offsets = [&]<ScaleType Type>(std::integral_constant<ScaleType, Type>) {
    return format.offset == Offset::kNone        ? &expand_scales<Type, Offset::kNone>
           : format.offset == Offset::kZeroPoint ? &expand_scales<Type, Offset::kZeroPoint>
                                                 : &expand_scales<Type, Offset::kMinimum>;
  };
  return with_constant<kF16, kInt8, kBF16, kF32, kF8, kE8M0>(format.scale, among_offsets);
}

// One plane's bits of each code of a line, starting at bit `to` of its byte.
template <int CodeBits, int Width>
[[gnu::always_inline]] inline Bits plane_of(const std::byte* block, int line,
                                            int to = Plane{CodeBits, Width}.lowest_bit()) {
  if constexpr ((CodeBits & Width) == 0) return Bits{};
  constexpr Plane kPlane{CodeBits, Width};
  const Bits packed = load<Bits>(block + kPlane.offset(line));
  const int from = kPlane.shift(line);
  return (from >= to ? packed >> (from - to) : packed << (to - from)) & (kPlane.mask() << to);
}

template <class Entry>
constexpr std::array<std::int8_t, 16> nibble_table(const Entry& entry) {
  std::array<std::int8_t, 16> table{};
  for (int nibble = 0; nibble < 16; ++nibble)
    table[nibble] = static_cast<std::int8_t>(entry(nibble));
  return table;
}

// A line's codes as biased steps, a byte each. E4M3 stays as it is.
template <CodeType Code, Form To>
[[gnu::always_inline]] inline Bits bytes_of(const std::byte* block, int line) {
  const Bits codes = plane_of<Code.bits, 8>(block, line) | plane_of<Code.bits, 4>(block, line) |
                     plane_of<Code.bits, 2>(block, line) | plane_of<Code.bits, 1>(block, line);
  if constexpr (Code == kE2M1) {
    static constexpr auto kSteps =
        nibble_table([](int code) { return Code.steps(code) + bias_of(Code, To); });
    return look_up(kSteps.data(), codes);
  }
  return Code.is_integer() && bias_of(Code, To) == 0 ? codes ^ 0x80808080 : codes;
}

// The same in 16 bits: inputs 0 and 2, and then 1 and 3.
template <CodeType Code>
[[gnu::always_inline]] inline std::array<Bits, 2> words_of(const std::byte* block, int line) {
  using Words = std::uint16_t __attribute__((vector_size(sizeof(Reg))));
  using SignedWords = std::int16_t __attribute__((vector_size(sizeof(Reg))));
  const auto words = [](auto vector) { return __builtin_bit_cast(Words, vector); };
  const auto pair = [](Words even, Words odd) {
    return std::array{__builtin_bit_cast(Bits, even), __builtin_bit_cast(Bits, odd)};
  };
  if constexpr (Code.is_integer() || Code.bits != 6) {
    const Words bytes = words(bytes_of<Code, Form::kWords>(block, line));
    return pair(bytes & 0xff, bytes >> 8);
  } else {
    // The top four bits give a signed power of two, and all of the significand but its last two.
    static constexpr auto kPowers =
        nibble_table([](int top) { return Code.steps(4 * top + 1) - Code.steps(4 * top); });
    static constexpr auto kSignificands =
        nibble_table([](int top) { return Code.steps(4 * top) / kPowers[top]; });
    const Bits top = plane_of<6, 4>(block, line, 0);
    const Words significands =
        words(look_up(kSignificands.data(), top) | plane_of<6, 2>(block, line));
    const Words powers = words(look_up(kPowers.data(), top));
    const auto high_byte = [&](Words x) { return words(__builtin_bit_cast(SignedWords, x) >> 8); };
    return pair((significands & 0xff) * high_byte(powers << 8),
                (significands >> 8) * high_byte(powers));
  }
}

// The values of a line's four inputs, in steps unless they are E4M3.
template <CodeType Code>
[[gnu::always_inline]] inline std::array<Reg, 4> floats_of(const std::byte* block, int line) {
  if constexpr (Code == kE4M3) {
    const Bits codes = bytes_of<Code, Form::kFloats>(block, line);
    return {e4m3_at_top(codes << 24), e4m3_at_top(codes << 16), e4m3_at_top(codes << 8),
            e4m3_at_top(codes)};
  } else {
    const auto top = [](Bits x) {
      return to_float((as_ints(x) >> 16) - bias_of(Code, Form::kWords));
    };
    const auto [even, odd] = words_of<Code>(block, line);
    return {top(even << 16), top(odd << 16), top(even), top(odd)};
  }
}

// Expands `count` inputs, whose scales are already in the piece.
template <CodeType Code, Form To>
void expand_codes(const CodeLayout& layout, const std::byte* block, int count, Lookahead ahead,
                  Piece& piece) {
  const int group_shift = __builtin_ctz(layout.group);
  const bool has_offsets = layout.format.offset != Offset::kNone;
  const auto expand_line = [&](int first, int line, int i) __attribute__((always_inline)) {
    const std::byte* codes = block + i * sizeof(Reg);
    if constexpr (To == Form::kBytes) {
      piece.lines[first / 4 + line][i] = bytes_of<Code, To>(codes, line);
    } else if constexpr (To == Form::kWords) {
      const auto [even, odd] = words_of<Code>(codes, line);
      piece.lines[first / 2 + 2 * line][i] = even;
      piece.lines[first / 2 + 2 * line + 1][i] = odd;
    } else {
      const int group = (first + 4 * line) >> group_shift;
      const Reg scale = piece.scales[group][i] * (Code == kE4M3 ? 1 : Code.step());
      const Reg offset = has_offsets ? piece.offsets[group][i] : Reg{};
      const std::array values = floats_of<Code>(codes, line);
      SLUICE_UNROLL
      for (int k = 0; k < 4; ++k) {
        piece.lines[first + 4 * line + k][i] = as_bits(fma(values[k], scale, offset));
      }
    }
  };
  for (int first = 0; first < count; first += kBlockInputs, block += Code.bits * kCodeLineBytes) {
    for (int i = 0; i < kLineRegs; ++i) {
      SLUICE_UNROLL
      for (int line = 0; line < kBlockLines; ++line) {
        if (line % 4 == 0) ahead.fetch();
        expand_line(first, line, i);
      }
    }
  }
}

inline constexpr int kFetchesPerExpansion = kPieceInputs / kBlockInputs * kLineRegs * 2;

// Calls `body` with `code` as a compile-time constant.
template <class Body>
auto with_code(CodeType code, const Body& body) {
  return with_constant<integer_code(4), integer_code(8), integer_code(6), integer_code(5),
                       integer_code(3), integer_code(2), integer_code(7), kE2M1, kE2M3, kE3M2,
                       kE4M3>(code, body);
}

template <Form To>
auto expander_for(CodeType code) {
  return with_code(code, [](auto constant) {
    constexpr CodeType kCode = constant;
    constexpr bool kOccurs = To == integer_form(kCode, 16) || To == integer_form(kCode, 32);
    return &expand_codes < kCode, kOccurs ? To : Form::kFloats > ;
  });
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
