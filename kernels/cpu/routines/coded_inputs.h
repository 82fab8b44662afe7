// Prepares the inputs of a quantized weight: norms, transforms and rounds them, and packs them as
// the weight's form wants them.
//
// A tile's floats are packed as for any weight. Its integers go span by span, and within a span row
// by row: lines of four bytes or two words, and then the SpanFields. The outliers follow as floats,
// where they would be if all were floats.
#pragma once

#include <functional>

#include "kernels/cpu/routines/expand.h"
#include "kernels/quant/activations.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

enum SpanField : std::uint8_t {
  kScale,  // of a product of the two sides' steps
  kTotal,  // the sum of the inputs, which meets the weights' offsets
  kStart,  // where a sum starts, so as to take the bias of the weights' codes out again
  kSpanFields,
};

constexpr int lines_in(int inputs, Form form) { return inputs / (form == Form::kBytes ? 4 : 2); }
// The four-byte entries that one row has for a span.
constexpr int entries_in(int span, Form form) { return lines_in(span, form) + kSpanFields; }

// Leaves `row` of the operation's input in `x`, ready to be rounded.
inline void transform_row(const Linear& op, const Quantization& format, int row, float* x,
                          float* spare) {
  const Weight& weight = *op.weight;
  const int cols = op.in.cols;
  const std::int32_t* order = weight.input_order.data<std::int32_t>();
  float* normed = order == nullptr ? x : spare;
  scan_input(op, row, [&](int at, Reg value) { store(normed + at, value); });
  for (int i = 0; order != nullptr && i < cols; ++i) x[i] = normed[order[i]];
  const auto multiply_by = [&](const float* factors) {
    for (int i = 0; factors != nullptr && i < cols; ++i) x[i] *= factors[i];
  };
  multiply_by(weight.input_scales.data<float>());
  if (format.rotation > 0) rotate({x, x + format.coded(cols)}, format.rotation);
  multiply_by(weight.input_signs.data<float>());
}

// The vector form of CodeType::nearest(), from value to value.
class Rounder {
 public:
  explicit Rounder(CodeType code)
      : lowest_(splat(code.lowest())),
        largest_(splat(code.largest())),
        step_(splat(code.step())),
        precision_(code.is_integer() ? 0 : 1 / static_cast<float>(1 << code.mantissa_bits())) {}

  Reg operator()(Reg x) const {
    const Reg bounded = min(max(x, lowest_), largest_);
    const Reg spacing = max(step_, as_float(as_bits(bounded) & 0x7f800000) * precision_);
    const Reg rounder = spacing * 0x1.8p23F;
    return bounded + rounder - rounder;
  }

 private:
  Reg lowest_;
  Reg largest_;
  Reg step_;
  float precision_;
};

inline float magnitude_peak(const float* x, int count) {
  Reg largest{};
  for (int i = 0; i < count; i += kWidth) {
    largest = max(largest, as_float(load<Bits>(x + i) & 0x7fffffff));
  }
  return across_lanes(largest, [](Reg a, Reg b) { return max(a, b); });
}

// Replaces `count` inputs with the values of their codes, and puts the scale of each 16 in
// `scales`.
inline void round_row(const ActivationFormat& format, float* x, int count, float* scales) {
  // No code stands for NaN, so the scales carry it to the result.
  const bool finite = peak(x, count).all_finite;
  const float global =
      format.scale == ScaleType::kF8 ? global_scale(format, magnitude_peak(x, count)) : 1;
  const Rounder round(format.code);
  const int group = format.group == 0 ? count : format.group;
  // Apart from the calls below, the reductions of several groups overlap.
  for (int first = 0; first < count; first += group) {
    scales[first / kGroupMultiple] = magnitude_peak(x + first, std::min(group, count - first));
  }
  for (int first = 0; first < count; first += group) {
    const float scale =
        finite ? group_scale(format, scales[first / kGroupMultiple], global) : __builtin_nanf("");
    for (int i = first; i < std::min(first + group, count); i += kGroupMultiple) {
      scales[i / kGroupMultiple] = scale;
    }
  }
  for (int i = 0; i < count; i += kWidth) {
    const float scale = scales[i / kGroupMultiple];
    store(x + i, scale > 0 ? round(load(x + i) / scale) : Reg{});
  }
}

// Where one row's entries go in a tile of `rows`.
struct TileRow {
  float* tile;
  int rows;
  int row;

  void put_floats(const float* x, int first, int count, const float* scales = nullptr) const {
    for (int i = first; i < first + count; i += kWidth) {
      const Reg value = load(x + i - first);
      store(tile + (i / kLanes * rows + row) * kLanes + i % kLanes,
            scales == nullptr ? value : value * scales[i / kGroupMultiple]);
    }
  }
};

using NarrowBytes = std::int8_t __attribute__((vector_size(kWidth)));
using NarrowWords = std::int16_t __attribute__((vector_size(2 * kWidth)));

// Packs the inputs of one span as whole numbers of steps.
template <Form To, int Span>
class SpanPacker {
 public:
  explicit SpanPacker(const Quantization& format)
      : bias_(bias_of(format.code, To)),
        step_(format.activations->code.step()),
        weight_step_(format.code.step()) {}

  void put(const float* x, float group_scale, float* entries) const {
    Ints totals{};
    SLUICE_UNROLL
    for (int i = 0; i < Span; i += kWidth) {
      const Ints steps = __builtin_convertvector(load(x + i) * (1 / step_), Ints);
      put_lines(steps, entries + lines_in(i, To), kEachLane);
      totals += steps;
    }
    const int both = across_lanes(by_halves(totals, kEachLane), std::plus{});
    const int front = static_cast<std::int16_t>(both);
    const int back = (both - front) >> 16;
    const std::uint32_t start =
        To == Form::kBytes ? byte_start(-bias_ * front, -bias_ * back) : -bias_ * (front + back);
    const float scale = group_scale * step_;
    float* fields = entries + lines_in(Span, To);
    fields[kScale] = scale * weight_step_;
    fields[kTotal] = scale * static_cast<float>(front + back);
    std::memcpy(fields + kStart, &start, sizeof start);
  }

 private:
  static constexpr auto kEachLane = std::make_integer_sequence<int, kWidth>{};

  // The back two of every four go to the upper 16 bits, so that one sum gives both totals.
  template <int... Lane>
  static Ints by_halves(Ints totals, std::integer_sequence<int, Lane...> /*lanes*/) {
    return totals << Ints{Lane % 4 / 2 * 16 ...};
  }

  // Words come in the order of words_of(): 0, 2, 1, 3.
  template <int... Lane>
  static void put_lines(Ints steps, float* lines, std::integer_sequence<int, Lane...> /*lanes*/) {
    if constexpr (To == Form::kBytes) {
      const auto bytes = __builtin_convertvector(steps, NarrowBytes);
      std::memcpy(lines, &bytes, sizeof bytes);
    } else {
      const auto words = __builtin_convertvector(
          __builtin_shufflevector(steps, steps, (Lane / 4 * 4 + Lane % 2 * 2 + Lane % 4 / 2)...),
          NarrowWords);
      std::memcpy(lines, &words, sizeof words);
    }
  }

  int bias_;
  float step_;
  float weight_step_;
};

// Calls body(entries in a span, as a constant; a SpanPacker).
template <class Body>
void with_packer(const CodeLayout& layout, const Body& body) {
  with_constant<Form::kBytes, Form::kWords>(form_of(layout), [&](auto form) {
    with_constant<16, 32>(layout.span(), [&](auto span) {
      body(std::integral_constant<int, entries_in(span, form)>{},
           SpanPacker<form, span>(layout.format));
    });
  });
}

inline void put_integers(const CodeLayout& layout, const float* x, const float* scales,
                         TileRow out) {
  with_packer(layout, [&](auto entries, const auto packer) {
    const int span = layout.span();
    float* to = out.tile + out.row * entries;
    for (int first = 0; first < layout.inputs; first += span, to += out.rows * entries) {
      packer.put(x + first, scales[first / kGroupMultiple], to);
    }
  });
}

// Copies a row that was packed as a tile of its own.
inline void put_prepared(const CodeLayout& layout, const float* row, TileRow out) {
  if (layout.sums_integers()) {
    with_packer(layout, [&](auto entries, const auto& /*packer*/) {
      for (int span = 0, spans = layout.inputs / layout.span(); span < spans; ++span) {
        std::memcpy(out.tile + (span * out.rows + out.row) * entries, row + span * entries,
                    entries * sizeof(float));
      }
    });
  } else {
    out.put_floats(row, 0, layout.inputs);
  }
  out.put_floats(row + layout.inputs, layout.inputs, layout.outlier_lines);
}

inline void pack_coded_inputs(const TiledLinear& job, int tile, float* scratch) {
  const CodeLayout layout(job.op.weight->shape);
  const Quantization& format = layout.format;
  const int coded = format.coded(job.op.in.cols);
  const int first = job.first_row(tile);
  const int rows = job.first_row(tile + 1) - first;
  float* x = scratch;
  float* spare = scratch + packed_inputs(job.op.in.cols);
  for (int r = 0; r < rows; ++r) {
    const TileRow out{job.tile_inputs(tile), rows, r};
    const std::ptrdiff_t source = job.source(first + r);
    if (job.prepared != nullptr) {
      put_prepared(layout, job.prepared + source * packed_inputs(job.op.in.cols), out);
      continue;
    }
    transform_row(job.op, format, source, x, spare);
    std::fill(x + job.op.in.cols, spare, 0.0F);
    out.put_floats(x + coded, layout.inputs, layout.outlier_lines);
    std::fill(x + coded, x + layout.inputs, 0.0F);

    if (format.activations) round_row(*format.activations, x, layout.inputs, spare);
    if (layout.sums_integers()) {
      put_integers(layout, x, spare, out);
    } else {
      out.put_floats(x, 0, layout.inputs, format.activations ? spare : nullptr);
    }
  }
}

}  // namespace sluice::kernels::cpu::SLUICE_ISA
