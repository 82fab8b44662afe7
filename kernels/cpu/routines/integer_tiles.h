// The inner loops of products that are summed as integers.
#pragma once

#include "kernels/cpu/routines/coded_inputs.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

struct Spans {
  int count;
  int group_shift;  // from the number of a span in the piece to that of its group
};

// Two sources of integer lines, which are read in steps of kInputs.
template <Form In, int Span>
struct FromPiece {
  static constexpr int kInputs = Span;

  static Bits line(const Piece& piece, const std::byte* /*blocks*/, int step, int line, int col) {
    return (piece.lines + step * lines_in(Span, In))[line][col];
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
};

// A lone row does all of a piece's fetching, and tiles share it out.
constexpr int fetches_per_piece(Form form, int rows) {
  return rows == 1 ? kPieceInputs / 2 : lines_in(kPieceInputs, form) / 2;
}

template <Form In>
[[gnu::always_inline]] inline Bits add_in_form(Bits sum, Bits codes, Bits inputs) {
  return In == Form::kBytes ? add_byte_products(sum, codes, inputs)
                            : add_word_products(sum, codes, inputs);
}

// Ends a span, whose inputs' SpanFields are at `fields`.
template <Form In, int Rows, int Cols>
[[gnu::always_inline]] inline void add_scaled(const Bits (&tile)[Rows][Cols], const Reg* scales,
                                              const float* fields, int col, StripSums sums) {
  SLUICE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const auto correction = load<std::uint32_t>(fields + kCorrection * Rows + r);
    const float scale = fields[kScale * Rows + r];
    SLUICE_UNROLL
    for (int c = 0; c < Cols; ++c) {
      const Bits biased = In == Form::kBytes ? byte_sum(tile[r][c]) : tile[r][c];
      float* sum = &sums[r][(col + c) * kWidth];
      store(sum, fma(to_float(as_ints(biased + correction)), scales[c] * scale, load(sum)));
    }
  }
}

// Adds to `sums` the products of one tile of inputs with a piece in an integer form.
template <Form In, int Span, int Rows, class Source>
[[gnu::noinline]] void multiply_spans(const float* inputs, const Piece& piece,
                                      const std::byte* blocks, Spans spans, Lookahead ahead,
                                      StripSums sums) {
  constexpr int kCols = tile_cols(Rows);
  constexpr int kLines = lines_in(Span, In);
  constexpr int kSpansPerStep = Source::kInputs / Span;
  ahead.step = ahead.step * kCols / kLineRegs;
  for (int col = 0; col < kLineRegs; col += kCols) {
    const float* x = inputs;
    for (int step = 0; step * kSpansPerStep < spans.count; ++step) {
      SLUICE_UNROLL
      for (int span = 0; span < kSpansPerStep; ++span, x += kSpanFields * Rows) {
        Bits tile[Rows][kCols] = {};
        SLUICE_UNROLL
        for (int line = 0; line < kLines; ++line, x += Rows) {
          if (Rows == 1 || line % 2 == 0) ahead.fetch();
          if (Rows == 1 && In == Form::kBytes) ahead.fetch();
          SLUICE_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Bits input = Bits{} + load<std::uint32_t>(x + r);
            SLUICE_UNROLL
            for (int c = 0; c < kCols; ++c) {
              const Bits codes = Source::line(piece, blocks, step, span * kLines + line, col + c);
              tile[r][c] = add_in_form<In>(tile[r][c], codes, input);
            }
          }
        }
        const int group = (step * kSpansPerStep + span) >> spans.group_shift;
        add_scaled<In>(tile, piece.scales[group] + col, x, col, sums);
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

// Adds each span's offsets times its `totals`, which are `stride` apart.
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
      tile.add(totals + span * stride, 1, offsets);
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
