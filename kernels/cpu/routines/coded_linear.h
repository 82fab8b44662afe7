// The matrix product of a quantized weight. Each piece of a strip is expanded once, and then meets
// every tile of the band, so decode and prefill do the same arithmetic.
#pragma once

#include "kernels/cpu/routines/integer_tiles.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

// How far ahead of itself a product fetches: more than the longest chunk.
inline constexpr int kCodeDistance = 12 * 1024;

// One strip and one band of tiles.
class CodedProduct {
 public:
  CodedProduct(const TiledLinear& job, int strip, int first_tile, int end_tile)
      : job_(job),
        layout_(job.op.weight->shape),
        chunk_bytes_(layout_.chunk_bytes()),
        piece_bytes_(chunk_bytes_ * kPieceInputs / kChunkInputs),
        output_(job.op, strip),
        weights_(job.op.weight->data.data() + strip * layout_.strip_bytes()),
        first_row_(job.first_row(first_tile)),
        tiles_(end_tile - first_tile) {
    for (int i = 0; i <= tiles_; ++i) starts_[i] = job.first_row(first_tile + i) - first_row_;
    std::memset(sums_, 0, rows() * sizeof sums_[0]);
  }

  void run() {
    for (int r = 0; r < rows(); ++r) output_.prefetch(first_row_ + r);
    switch (form_of(layout_)) {
      case Form::kBytes: add_integers<Form::kBytes>(); break;
      case Form::kWords: add_integers<Form::kWords>(); break;
      case Form::kFloats: add_floats();
    }
    apply_factors();
    add_outliers();
    for (int r = 0; r < rows(); ++r) output_.finish(first_row_ + r, sums_[r]);
  }

 private:
  int rows() const { return starts_[tiles_]; }

  // Expands each piece's scales, and calls body(first input, inputs, its blocks). Meanwhile the
  // body should fetch piece_bytes_ from ahead_.
  template <class Body>
  void for_pieces(const Body& body) {
    const int whole_offset = layout_.blocks_offset(kChunkInputs);
    const std::byte* chunk = weights_;
    for (int first = 0; first < layout_.inputs; first += kChunkInputs, chunk += chunk_bytes_) {
      const int inputs = layout_.chunk_inputs(first);
      const std::byte* blocks =
          chunk + (inputs == kChunkInputs ? whole_offset : layout_.blocks_offset(inputs));
      for (int at = 0; at < inputs; at += kPieceInputs) {
        const int count = std::min(kPieceInputs, inputs - at);
        const std::byte* codes = blocks + at / kBlockInputs * layout_.block_bytes();
        ahead_ = chunk + at / kPieceInputs * piece_bytes_ + kCodeDistance;
        expand_scales(layout_, chunk, at, count, piece_);
        body(first + at, count, codes);
      }
    }
  }

  // Takes the next `bytes` of what is to be fetched, for a loop that fetches so many times.
  Lookahead take_lookahead(unsigned bytes, unsigned fetches) {
    return {std::exchange(ahead_, ahead_ + bytes), bytes / fetches};
  }

  // Calls body(height as a constant, the tile's inputs, its sums) for each tile.
  template <class Body>
  void for_tiles(const Body& body) {
    for (int i = 0; i < tiles_; ++i) {
      const float* inputs = job_.row_inputs(first_row_ + starts_[i]);
      with_rows(starts_[i + 1] - starts_[i],
                [&](auto rows) { body(rows, inputs, sums_ + starts_[i]); });
    }
  }

  // Half of the fetching hides behind the expansion, and half behind the tiles.
  template <Form To, class Body>
  void for_expanded_tiles(unsigned fetches, const Body& body) {
    const auto expand = expander_for<To>(layout_.format.code);
    const unsigned share = piece_bytes_ / 2 / tiles_;
    for_pieces([&](int first, int count, const std::byte* blocks) {
      expand(layout_, blocks, count, take_lookahead(piece_bytes_ / 2, kFetchesPerExpansion),
             piece_);
      for_tiles([&](auto rows, const float* inputs, StripSums sums) {
        body(rows, inputs, first, count, take_lookahead(share, fetches), sums);
      });
    });
  }

  void add_floats() {
    const auto* lines = reinterpret_cast<const std::byte*>(piece_.lines);
    for_expanded_tiles<Form::kFloats>(kPieceInputs, [&](auto rows, const float* inputs, int first,
                                                        int count, Lookahead ahead,
                                                        StripSums sums) {
      multiply_segment<DType::kF32, rows>(inputs + first * rows, lines, count, ahead, sums, true);
    });
  }

  template <Form In>
  void add_integers() {
    layout_.span() == 16 ? add_spans<In, 16>() : add_spans<In, 32>();
  }

  template <Form In, int Span>
  void add_spans() {
    constexpr int kLines = lines_in(Span, In);
    const auto add_tile = [&](auto multiply, auto rows, const float* inputs, int first, int count,
                              const std::byte* blocks, Lookahead ahead, StripSums sums) {
      const Spans spans{count / Span, __builtin_ctz(layout_.group / Span)};
      const int stride = (kLines + kSpanFields) * rows;
      const float* x = inputs + first / Span * stride;
      multiply(x, piece_, blocks, spans, ahead, sums);
      if (layout_.format.offset != Offset::kNone) {
        add_offsets<rows>(x + (kLines + kTotal) * rows, stride, piece_, spans, sums);
      }
    };
    if (rows() == 1) {
      const auto multiply = lone_row_product<In, Span>(layout_.format.code);
      return for_pieces([&](int first, int count, const std::byte* blocks) {
        add_tile(multiply, std::integral_constant<int, 1>{}, job_.row_inputs(first_row_), first,
                 count, blocks, take_lookahead(piece_bytes_, fetches_per_piece(In, 1)), sums_);
      });
    }
    for_expanded_tiles<In>(
        fetches_per_piece(In, kTileRows),
        [&](auto rows, const float* inputs, int first, int count, Lookahead ahead, StripSums sums) {
          add_tile(multiply_spans<In, Span, rows, FromPiece<In, Span>>, rows, inputs, first, count,
                   nullptr, ahead, sums);
        });
  }

  void apply_factors() {
    if (!layout_.format.row_factors) return;
    const auto* factors = reinterpret_cast<const float*>(weights_ + layout_.factors_offset());
    for (int r = 0; r < rows(); ++r) {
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
  const unsigned chunk_bytes_;
  const unsigned piece_bytes_;
  const StripOutput output_;
  const std::byte* const weights_;
  const int first_row_;
  const int tiles_;
  const std::byte* ahead_ = nullptr;
  int starts_[kTallestBand + 1];  // of each tile, in rows from first_row_
  alignas(64) float sums_[kTallestBand][kStripRows];
  Piece piece_;
};

inline void multiply_coded(const TiledLinear& job, int strip, int first_tile, int end_tile) {
  CodedProduct(job, strip, first_tile, end_tile).run();
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
