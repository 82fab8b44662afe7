// The matrix product of a quantized weight. Each piece of a strip is expanded once, and then meets
// every tile of the band, so decode and prefill do the same arithmetic.
#pragma once

#include "kernels/cpu/routines/integer_tiles.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

// One strip and one band of tiles.
class CodedProduct {
 public:
  CodedProduct(const Band& band, int strip)
      : job_(*band.job),
        layout_(job_.op.weight->shape),
        chunk_bytes_(layout_.chunk_bytes()),
        piece_bytes_(chunk_bytes_ * kPieceInputs / kChunkInputs),
        output_(job_.op, strip),
        weights_(job_.op.weight->data.data() + strip * layout_.strip_bytes()),
        band_(band) {
    for (int r = 0; r < rows(); ++r) {
      SLUICE_UNROLL
      for (int i = 0; i < kStripRows; i += kWidth) store(sums_[r] + i, Reg{});
      output_.prefetch(band.first_row + r);
    }
  }

  void run() {
    switch (form_of(layout_)) {
      case Form::kBytes: add_integers<Form::kBytes>(); break;
      case Form::kWords: add_integers<Form::kWords>(); break;
      case Form::kFloats: add_floats();
    }
    apply_factors();
    add_outliers();
    for (int r = 0; r < rows(); ++r) output_.finish(band_.first_row + r, sums_[r]);
  }

 private:
  int rows() const { return band_.rows(); }

  // Expands each piece's scales, and calls body(first input, inputs, its blocks). Meanwhile the
  // body should fetch piece_bytes_ from ahead_.
  template <class Body>
  void for_pieces(const Body& body) {
    const auto expand_groups = scale_expander_for(layout_.format);
    const int whole_offset = layout_.blocks_offset(kChunkInputs);
    const int piece_codes = kPieceInputs / kBlockInputs * layout_.block_bytes();
    const int distance = (streams(rows()) ? 1 : 3) * streaming_distance(rows());
    const std::byte* chunk = weights_;
    for (int first = 0; first < layout_.inputs; first += kChunkInputs, chunk += chunk_bytes_) {
      const int inputs = layout_.chunk_inputs(first);
      const std::byte* blocks =
          chunk + (inputs == kChunkInputs ? whole_offset : layout_.blocks_offset(inputs));
      ahead_ = chunk + distance;
      for (int at = 0; at < inputs; at += kPieceInputs, blocks += piece_codes) {
        const int count = std::min(kPieceInputs, inputs - at);
        expand_groups(layout_, chunk, at, count, piece_);
        body(first + at, count, blocks);
      }
    }
  }

  // Takes the next `bytes` of what is to be fetched, in so many steps.
  Lookahead take_lookahead(unsigned bytes, unsigned steps = 1) {
    return {std::exchange(ahead_, ahead_ + bytes), bytes / steps};
  }

  // Calls body(height as a constant, the tile's inputs, its sums) for each tile.
  template <class Body>
  void for_tiles(const Body& body) {
    for (int tile = 0; tile < band_.tiles; ++tile) {
      const int start = band_.starts[tile];
      with_rows(band_.starts[tile + 1] - start, [&](auto rows) {
        body(rows, job_.row_inputs(band_.first_row + start), sums_ + start);
      });
    }
  }

  // The fetching is shared out as the time is, of which the expansion takes about as much as a row.
  // A lone row does it all, since it fetches in an order of its own.
  template <Form To, class Body>
  void for_expanded_tiles(const Body& body) {
    constexpr unsigned kSteps = To == Form::kFloats ? kPieceInputs : 1;
    const auto expand = expander_for<To>(layout_.format.code);
    const unsigned share =
        rows() == 1 ? piece_bytes_ : piece_bytes_ * rows() / ((rows() + 1) * band_.tiles);
    const unsigned rest = piece_bytes_ - share * band_.tiles;
    for_pieces([&](int first, int count, const std::byte* blocks) {
      expand(layout_, blocks, count, take_lookahead(rest, kFetchesPerExpansion), piece_);
      for_tiles([&](auto rows, const float* inputs, StripSums sums) {
        body(rows, inputs, first, count, take_lookahead(share, kSteps), sums);
      });
    });
  }

  void add_floats() {
    const auto* lines = reinterpret_cast<const std::byte*>(piece_.lines);
    for_expanded_tiles<Form::kFloats>([&](auto rows, const float* inputs, int first, int count,
                                          Lookahead ahead, StripSums sums) {
      multiply_segment<DType::kF32, rows>(inputs + first * rows, lines, count, ahead, sums, true);
    });
  }

  template <Form In>
  void add_integers() {
    layout_.span() == 16 ? add_spans<In, 16>() : add_spans<In, 32>();
  }

  template <Form In, int Span>
  void add_spans() {
    constexpr int kEntries = entries_in(Span, In);
    const int group_shift = __builtin_ctz(layout_.group / Span);
    const auto add_tile = [&](auto multiply, auto rows, const float* inputs, int first, int count,
                              const std::byte* blocks, Lookahead ahead, StripSums sums) {
      const Spans spans{count / Span, group_shift};
      const float* x = inputs + first / Span * kEntries * rows;
      multiply(x, piece_, blocks, spans, ahead, sums);
      if (layout_.format.offset != Offset::kNone) {
        add_offsets<rows>(x + lines_in(Span, In) + kTotal, kEntries, piece_, spans, sums);
      }
    };
    if (rows() == 1) {
      const auto multiply = lone_row_product<In, Span>(layout_.format.code);
      return for_pieces([&](int first, int count, const std::byte* blocks) {
        add_tile(multiply, std::integral_constant<int, 1>{}, job_.row_inputs(band_.first_row),
                 first, count, blocks, take_lookahead(piece_bytes_), sums_);
      });
    }
    for_expanded_tiles<In>(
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
  const Band& band_;
  const std::byte* ahead_ = nullptr;
  alignas(64) float sums_[kTallestBand][kStripRows];
  Piece piece_;
};

inline void multiply_coded(const Panel& panel) {
  for (int strip = panel.first_strip; strip < panel.end_strip; ++strip) {
    CodedProduct(*panel.band, strip).run();
  }
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
