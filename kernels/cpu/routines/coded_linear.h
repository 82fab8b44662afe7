// The matrix product of a quantized weight. Each piece of a strip is expanded once, and then meets
// every tile of the band, so decode and prefill do the same arithmetic.
#pragma once

#include "kernels/cpu/routines/coded_inputs.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

struct Spans {
  int count;
  int lines;        // of each, a multiple of 4
  int group_shift;  // from the number of a span in the piece to that of its group
  bool has_offsets;
};

// Adds to `sums` the products of one tile of inputs with a piece in an integer form.
template <Form In, int Rows>
[[gnu::noinline]] void multiply_spans(const float* inputs, const Piece& piece, Spans spans,
                                      Lookahead ahead, StripSums sums) {
  constexpr int kCols = tile_cols(Rows);
  ahead.step = ahead.step * kCols / kLineRegs;
  for (int col = 0; col < kLineRegs; col += kCols) {
    const float* x = inputs;
    const Bits* line = piece.lines[0] + col;
    for (int span = 0; span < spans.count; ++span, x += kSpanFields * Rows) {
      Bits tile[Rows][kCols] = {};
      const Bits* end = line + spans.lines * kLineRegs;
      do {
        ahead.fetch();
        SLUICE_UNROLL
        for (int i = 0; i < 4; ++i, line += kLineRegs, x += Rows) {
          SLUICE_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Bits input = Bits{} + load<std::uint32_t>(x + r);
            SLUICE_UNROLL
            for (int c = 0; c < kCols; ++c) {
              tile[r][c] = In == Form::kBytes ? add_byte_products(tile[r][c], line[c], input)
                                              : add_word_products(tile[r][c], line[c], input);
            }
          }
        }
      } while (line != end);

      const Reg* scales = piece.scales[span >> spans.group_shift] + col;
      const Reg* offsets = piece.offsets[span >> spans.group_shift] + col;
      SLUICE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        SLUICE_UNROLL
        for (int c = 0; c < kCols; ++c) {
          const Bits biased = In == Form::kBytes ? byte_sum(tile[r][c]) : tile[r][c];
          const Reg steps =
              to_float(as_ints(biased + load<std::uint32_t>(x + kCorrection * Rows + r)));
          float* at = &sums[r][(col + c) * kWidth];
          Reg sum = fma(steps, scales[c] * x[kScale * Rows + r], load(at));
          if (spans.has_offsets) sum = fma(offsets[c], splat(x[kTotal * Rows + r]), sum);
          store(at, sum);
        }
      }
    }
  }
}

// One strip and one band of tiles.
class CodedProduct {
 public:
  CodedProduct(const TiledLinear& job, int strip, int first_tile, int end_tile)
      : job_(job),
        layout_(job.op.weight->shape),
        form_(form_of(layout_)),
        output_(job.op, strip),
        weights_(job.op.weight->data.data() + strip * layout_.strip_bytes()),
        first_row_(job.first_row(first_tile)),
        tiles_(end_tile - first_tile) {
    for (int i = 0; i <= tiles_; ++i) starts_[i] = job.first_row(first_tile + i) - first_row_;
    std::memset(sums_, 0, starts_[tiles_] * sizeof sums_[0]);
  }

  void run() {
    for (int r = 0; r < starts_[tiles_]; ++r) output_.prefetch(first_row_ + r);
    const Expander expand = expander_for(layout_.format.code, form_);
    // Half of the fetching hides behind the expansion, and half behind the products.
    const std::size_t chunk_bytes = layout_.chunk_bytes();
    const std::size_t half = chunk_bytes * kPieceInputs / kChunkInputs / 2;
    const std::byte* ahead = weights_ + kStreamingDistance;
    const std::byte* chunk = weights_;
    for (int first = 0; first < layout_.inputs; first += kChunkInputs, chunk += chunk_bytes) {
      const int inputs = layout_.chunk_inputs(first);
      const std::byte* blocks = chunk + layout_.blocks_offset(inputs);
      for (int at = 0; at < inputs; at += kPieceInputs, ahead += 2 * half) {
        const int count = std::min(kPieceInputs, inputs - at);
        expand_scales(layout_, chunk, at, count, piece_);
        expand(layout_, blocks + at / kBlockInputs * layout_.block_bytes(), count,
               {ahead, half / kFetchesPerExpansion}, piece_);
        multiply_piece(first + at, count, ahead + half, half / tiles_);
      }
    }
    apply_factors();
    add_outliers();
    for (int r = 0; r < starts_[tiles_]; ++r) output_.finish(first_row_ + r, sums_[r]);
  }

 private:
  // Calls body(height as a constant, the tile's inputs, its sums) for each tile.
  template <class Body>
  void for_tiles(const Body& body) {
    for (int i = 0; i < tiles_; ++i) {
      const float* inputs = job_.row_inputs(first_row_ + starts_[i]);
      with_rows(starts_[i + 1] - starts_[i],
                [&](auto rows) { body(rows, inputs, sums_ + starts_[i]); });
    }
  }

  // Each tile fetches `share` bytes, from `ahead` on.
  void multiply_piece(int first, int count, const std::byte* ahead, std::size_t share) {
    if (form_ == Form::kFloats) {
      return for_tiles([&](auto rows, const float* inputs, StripSums sums) {
        multiply_segment<DType::kF32, rows>(inputs + first * rows,
                                            reinterpret_cast<const std::byte*>(piece_.lines), count,
                                            {ahead, share / kPieceInputs}, sums, true);
        ahead += share;
      });
    }
    const int span_shift = __builtin_ctz(layout_.span());
    const int line_shift = form_ == Form::kBytes ? 2 : 1;
    const Spans spans{.count = count >> span_shift,
                      .lines = 1 << (span_shift - line_shift),
                      .group_shift = __builtin_ctz(layout_.group) - span_shift,
                      .has_offsets = layout_.format.offset != Offset::kNone};
    const std::size_t step = share * 4 / (kPieceInputs >> line_shift);
    for_tiles([&](auto rows, const float* inputs, StripSums sums) {
      const float* x = inputs + (first >> span_shift) * (spans.lines + kSpanFields) * rows;
      if (form_ == Form::kBytes) {
        multiply_spans<Form::kBytes, rows>(x, piece_, spans, {ahead, step}, sums);
      } else {
        multiply_spans<Form::kWords, rows>(x, piece_, spans, {ahead, step}, sums);
      }
      ahead += share;
    });
  }

  void apply_factors() {
    if (!layout_.format.row_factors) return;
    const auto* factors = reinterpret_cast<const float*>(weights_ + layout_.factors_offset());
    for (int r = 0; r < starts_[tiles_]; ++r) {
      for (int i = 0; i < kStripRows; i += kWidth) {
        store(sums_[r] + i, load(sums_[r] + i) * load(factors + i));
      }
    }
  }

  void add_outliers() {
    if (layout_.outlier_lines == 0) return;
    const std::byte* lines = weights_ + layout_.outliers_offset();
    with_type(layout_.outlier_type, [&](auto type) {
      for_tiles([&](auto rows, const float* inputs, StripSums sums) {
        multiply_segment<decltype(type)::value, rows>(
            inputs + layout_.inputs * rows, lines, layout_.outlier_lines, {lines, 0}, sums, true);
      });
    });
  }

  const TiledLinear& job_;
  const CodeLayout layout_;
  const Form form_;
  const StripOutput output_;
  const std::byte* const weights_;
  const int first_row_;
  const int tiles_;
  int starts_[kTallestBand + 1];  // of each tile, in rows from first_row_
  alignas(64) float sums_[kTallestBand][kStripRows];
  Piece piece_;
};

inline void multiply_coded(const TiledLinear& job, int strip, int first_tile, int end_tile) {
  CodedProduct(job, strip, first_tile, end_tile).run();
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
