// The matrix product of a quantized weight. Each piece of a strip is expanded once, and then meets
// every tile of the band, so decode and prefill do the same arithmetic.
#pragma once

#include "kernels/cpu/routines/coded_inputs.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

struct Spans {
  int count;
  int group_shift;  // from the number of a span in the piece to that of its group
};

// Adds to `sums` the products of one tile of inputs with a piece in an integer form, whose spans
// have so many `Lines`.
template <Form In, int Lines, int Rows>
[[gnu::noinline]] void multiply_spans(const float* inputs, const Piece& piece, Spans spans,
                                      Lookahead ahead, StripSums sums) {
  constexpr int kCols = tile_cols(Rows);
  ahead.step = ahead.step * kCols / kLineRegs;
  for (int col = 0; col < kLineRegs; col += kCols) {
    const float* x = inputs;
    const Bits* line = piece.lines[0] + col;
    for (int span = 0; span < spans.count; ++span, x += kSpanFields * Rows) {
      Bits tile[Rows][kCols] = {};
      SLUICE_UNROLL
      for (int i = 0; i < Lines; ++i, line += kLineRegs, x += Rows) {
        if (i % 2 == 0) ahead.fetch();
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
      const Reg* scales = piece.scales[span >> spans.group_shift] + col;
      SLUICE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto correction = load<std::uint32_t>(x + kCorrection * Rows + r);
        const float scale = x[kScale * Rows + r];
        SLUICE_UNROLL
        for (int c = 0; c < kCols; ++c) {
          const Bits biased = In == Form::kBytes ? byte_sum(tile[r][c]) : tile[r][c];
          float* sum = &sums[r][(col + c) * kWidth];
          store(sum, fma(to_float(as_ints(biased + correction)), scales[c] * scale, load(sum)));
        }
      }
    }
  }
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

// One strip and one band of tiles.
class CodedProduct {
 public:
  CodedProduct(const TiledLinear& job, int strip, int first_tile, int end_tile)
      : job_(job),
        layout_(job.op.weight->shape),
        form_(form_of(layout_)),
        span_(form_ == Form::kFloats ? 0 : layout_.span()),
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
    const unsigned share = half / tiles_;
    const int whole_offset = layout_.blocks_offset(kChunkInputs);
    const std::byte* ahead = weights_ + kStreamingDistance;
    const std::byte* chunk = weights_;
    for (int first = 0; first < layout_.inputs; first += kChunkInputs, chunk += chunk_bytes) {
      const int inputs = layout_.chunk_inputs(first);
      const std::byte* blocks =
          chunk + (inputs == kChunkInputs ? whole_offset : layout_.blocks_offset(inputs));
      for (int at = 0; at < inputs; at += kPieceInputs, ahead += 2 * half) {
        const int count = std::min(kPieceInputs, inputs - at);
        expand_scales(layout_, chunk, at, count, piece_);
        expand(layout_, blocks + at / kBlockInputs * layout_.block_bytes(), count,
               {ahead, half / kFetchesPerExpansion}, piece_);
        multiply_piece(first + at, count, ahead + half, share);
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
  void multiply_piece(int first, int count, const std::byte* ahead, unsigned share) {
    if (form_ == Form::kFloats) {
      multiply_floats(first, count, ahead, share);
    } else if (form_ == Form::kBytes) {
      span_ == 16 ? multiply_integers<Form::kBytes, 16>(first, count, ahead, share)
                  : multiply_integers<Form::kBytes, 32>(first, count, ahead, share);
    } else {
      span_ == 16 ? multiply_integers<Form::kWords, 16>(first, count, ahead, share)
                  : multiply_integers<Form::kWords, 32>(first, count, ahead, share);
    }
  }

  void multiply_floats(int first, int count, const std::byte* ahead, unsigned share) {
    const auto* lines = reinterpret_cast<const std::byte*>(piece_.lines);
    for_tiles([&](auto rows, const float* inputs, StripSums sums) {
      multiply_segment<DType::kF32, rows>(inputs + first * rows, lines, count,
                                          {ahead, share / kPieceInputs}, sums, true);
      ahead += share;
    });
  }

  template <Form In, int Span>
  void multiply_integers(int first, int count, const std::byte* ahead, unsigned share) {
    constexpr int kLines = Span / (In == Form::kBytes ? 4 : 2);
    constexpr int kFetches = kPieceInputs / Span * kLines / 2;
    const Spans spans{count / Span, __builtin_ctz(layout_.group / Span)};
    for_tiles([&](auto rows, const float* inputs, StripSums sums) {
      const int stride = (kLines + kSpanFields) * rows;
      const float* x = inputs + first / Span * stride;
      multiply_spans<In, kLines, rows>(x, piece_, spans, {ahead, share / kFetches}, sums);
      if (layout_.format.offset != Offset::kNone) {
        add_offsets<rows>(x + (kLines + kTotal) * rows, stride, piece_, spans, sums);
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
  const int span_;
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
