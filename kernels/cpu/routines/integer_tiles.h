// The inner loops of products that are summed as integers.
#pragma once

#include "kernels/cpu/routines/coded_inputs.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

struct Spans {
  int count;
  int group_shift;  // from the number of a span in the piece to that of its group
};

// Two sources of integer lines, which are read in steps of kInputs. With each line they fetch some
// of what comes later, since between bursts memory would stand idle. A Lookahead's step is the
// bytes for a whole piece.
template <Form In, int Span>
struct FromPiece {
  static constexpr int kInputs = Span;

  static Bits line(const Piece& piece, const std::byte* /*blocks*/, int step, int line, int col) {
    return (piece.lines + step * lines_in(Span, In))[line][col];
  }

  template <int Rows, int Passes>
  [[gnu::always_inline]] static void fetch(Lookahead& ahead, int /*line*/) {
    constexpr int kLines = lines_in(kPieceInputs, In) * Passes;
    constexpr int kFetches = Rows > 8 ? 1 : ceil_div(64, kLines);
    SLUICE_UNROLL
    for (int i = 0; i < kFetches; ++i) ahead.fetch<Rows>(kLines * kFetches);
  }
};

// For a lone row, which would use each expanded line only once.
template <Form In, CodeType Code>
struct FromBlocks {
  static constexpr int kInputs = kBlockInputs;

  [[gnu::always_inline]] static Bits line(const Piece& /*piece*/, const std::byte* blocks, int step,
                                          int line, int col) {
    const std::byte* codes = blocks + step * Code.bits * kCodeLineBytes + col * sizeof(Reg);
    if constexpr (In == Form::kBytes) {
      return bytes_of<Code, In>(codes, line);
    } else {
      return words_of<Code>(codes, line / 2)[line % 2];
    }
  }

  // Into the L1 cache, and one line more than a block's codes, for its scales.
  template <int Rows, int Passes>
  [[gnu::always_inline]] static void fetch(Lookahead& ahead, int line) {
    constexpr int kLines = lines_in(kBlockInputs, In);
    constexpr int kFetches = ceil_div(Code.bits * kCodeLineBytes / kCacheLine + 1, Passes);
    SLUICE_UNROLL
    for (int i = line * kFetches / kLines; i < (line + 1) * kFetches / kLines; ++i) {
      fetch_across_pages(ahead.next + i * kCacheLine);
    }
    if (line == kLines - 1) ahead.next += ahead.step / (kPieceInputs / kBlockInputs * Passes);
  }
};

template <Form In>
[[gnu::always_inline]] inline Bits add_in_form(Bits sum, Bits codes, Bits inputs) {
  return In == Form::kBytes ? add_byte_products(sum, codes, inputs)
                            : add_word_products(sum, codes, inputs);
}

// Ends a span. The first row's SpanFields are at `fields`, and the others' `stride` apart.
template <Form In, int Rows, int Cols>
[[gnu::always_inline]] inline void add_scaled(const Bits (&tile)[Rows][Cols], const Reg* scales,
                                              const float* fields, int stride, float* sums) {
  Reg weight_scales[Cols];
  SLUICE_UNROLL
  for (int c = 0; c < Cols; ++c) weight_scales[c] = scales[c];
  SLUICE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const float scale = fields[r * stride + kScale];
    SLUICE_UNROLL
    for (int c = 0; c < Cols; ++c) {
      const Bits total = In == Form::kBytes ? byte_sum(tile[r][c]) : tile[r][c];
      float* sum = sums + r * kStripRows + c * kWidth;
      store(sum, fma(to_float(as_ints(total)), weight_scales[c] * scale, load(sum)));
    }
  }
}

// A loop that is unrolled `Copies` times.
template <int Count, int Copies, class Body>
[[gnu::always_inline]] inline void repeat(const Body& body) {
#pragma GCC unroll 1
  for (int first = 0; first < Count; first += Copies) {
    SLUICE_UNROLL
    for (int i = 0; i < Copies; ++i) body(first + i);
  }
}

// Adds to `sums` the products of one tile of inputs with a piece in an integer form.
template <Form In, int Span, int Rows, class Source>
[[gnu::noinline]] void multiply_spans(const float* inputs, const Piece& piece,
                                      const std::byte* blocks, Spans spans, Lookahead ahead,
                                      StripSums sums) {
  constexpr int kCols = tile_cols(Rows);
  constexpr int kLines = lines_in(Span, In);
  constexpr int kEntries = entries_in(Span, In);
  constexpr int kSpansPerStep = Source::kInputs / Span;
  // As words, a tall tile's whole span would overflow the cache of decoded instructions.
  constexpr int kCopies = In == Form::kWords && Rows * kCols > 8 ? 2 : kLines;
  const auto entry = [](const float* at) { return Bits{} + load<std::uint32_t>(at); };
  for (int col = 0; col < kLineRegs; col += kCols) {
    const float* x = inputs;
    for (int step = 0; step * kSpansPerStep < spans.count; ++step) {
      SLUICE_UNROLL
      for (int span = 0; span < kSpansPerStep; ++span, x += kEntries * Rows) {
        Bits tile[Rows][kCols];
        SLUICE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          SLUICE_UNROLL
          for (Bits& sum : tile[r]) sum = entry(x + r * kEntries + kLines + kStart);
        }
        repeat<kLines, kCopies>([&](int line) __attribute__((always_inline)) {
          Source::template fetch<Rows, kLineRegs / kCols>(ahead, span * kLines + line);
          SLUICE_UNROLL
          for (int r = 0; r < Rows; ++r) {
            SLUICE_UNROLL
            for (int c = 0; c < kCols; ++c) {
              const Bits codes = Source::line(piece, blocks, step, span * kLines + line, col + c);
              tile[r][c] = add_in_form<In>(tile[r][c], codes, entry(x + r * kEntries + line));
            }
          }
        });
        const int group = (step * kSpansPerStep + span) >> spans.group_shift;
        add_scaled<In>(tile, piece.scales[group] + col, x + kLines, kEntries,
                       opaque(sums[0] + col * kWidth));
      }
    }
  }
}

template <Form In, int Span>
auto lone_row_product(CodeType code) {
  return with_code(code, [](auto constant) {
    constexpr CodeType kCode = constant;
    if constexpr (integer_form(kCode, Span) == In) {
      return &multiply_spans<In, Span, 1, FromBlocks<In, kCode>>;
    } else {
      return decltype(&multiply_spans<In, Span, 1, FromPiece<In, Span>>){};
    }
  });
}

// Adds each span's offsets times its rows' `totals`, which are `stride` apart.
template <int Rows>
[[gnu::noinline]] void add_offsets(const float* totals, int stride, const Piece& piece, Spans spans,
                                   StripSums sums) {
  constexpr int kCols = tile_cols(Rows);
  for (int col = 0; col < kLineRegs; col += kCols) {
    Tile<Rows, kCols> tile;
    for (int span = 0; span < spans.count; ++span) {
      Reg offsets[kCols];
      SLUICE_UNROLL
      for (int c = 0; c < kCols; ++c)
        offsets[c] = piece.offsets[span >> spans.group_shift][col + c];
      tile.add(totals + span * Rows * stride, stride, offsets);
    }
    SLUICE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      SLUICE_UNROLL
      for (int c = 0; c < kCols; ++c) {
        float* sum = &sums[r][(col + c) * kWidth];
        store(sum, load(sum) + tile.at[r][c]);
      }
    }
  }
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
