// Prepares the inputs of a quantized weight: norms, transforms and rounds them, and packs them as
// the weight's form wants them.
//
// A tile's inputs are lines of four bytes for each of its rows. As floats they are packed as for
// any weight. As integers, each span has its lines of bytes or words, and then one for each
// SpanField. The outliers follow as floats, where they would be if all were floats.
#pragma once

#include <functional>

#include "kernels/cpu/routines/expand.h"
#include "kernels/quant/activations.h"

namespace sluice::kernels::cpu::SLUICE_ISA {

enum SpanField : std::uint8_t {
  kScale,       // of a product of the two sides' steps
  kTotal,       // the sum of the inputs, which meets the weights' offsets
  kCorrection,  // an integer that takes the bias of the weights' codes out again
  kSpanFields,
};

constexpr int lines_in(int inputs, Form form) { return inputs / (form == Form::kBytes ? 4 : 2); }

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
  return across_lanes(largest, max);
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
  for (int first = 0; first < count; first += group) {
    const int end = std::min(first + group, count);
    const float scale = group_scale(format, magnitude_peak(x + first, end - first), global);
    for (int i = first; i < end; i += kGroupMultiple) {
      scales[i / kGroupMultiple] = finite ? scale : __builtin_nanf("");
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

  template <class Entry>
  void put(int line, Entry entry) const {
    static_assert(sizeof entry == sizeof *tile);
    std::memcpy(tile + line * rows + row, &entry, sizeof entry);
  }
};

inline void put_integers(const CodeLayout& layout, const float* x, const float* scales,
                         TileRow out) {
  using Bytes = std::int8_t __attribute__((vector_size(kWidth)));
  const Form form = form_of(layout);
  const int span = layout.span();
  const int bias = bias_of(layout.format.code, form);
  const float step = layout.format.activations->code.step();
  const float weight_step = layout.format.code.step();
  int line = 0;
  for (int first = 0; first < layout.inputs; first += span, line += kSpanFields) {
    std::int8_t q[kBlockInputs];
    Ints totals{};
    for (int i = 0; i < span; i += kWidth) {
      const Ints steps = __builtin_convertvector(load(x + first + i) * (1 / step), Ints);
      const Bytes bytes = __builtin_convertvector(steps, Bytes);
      std::memcpy(q + i, &bytes, sizeof bytes);
      totals += steps;
    }
    for (int i = 0; i < span; i += 4) {
      if (form == Form::kBytes) {
        out.put(line++, load<std::uint32_t>(q + i));
      } else {
        out.put(line++, std::array<std::int16_t, 2>{q[i], q[i + 2]});
        out.put(line++, std::array<std::int16_t, 2>{q[i + 1], q[i + 3]});
      }
    }
    const std::int32_t total = across_lanes(totals, std::plus{});
    const float scale = scales[first / kGroupMultiple] * step;
    out.put(line + kScale, scale * weight_step);
    out.put(line + kTotal, scale * static_cast<float>(total));
    out.put(line + kCorrection, -bias * total);
  }
}

// Copies a row that was packed as a tile of its own.
inline void put_prepared(const CodeLayout& layout, const float* row, TileRow out) {
  if (layout.sums_integers()) {
    const int span = layout.span();
    const int lines = layout.inputs / span * (lines_in(span, form_of(layout)) + kSpanFields);
    for (int line = 0; line < lines; ++line) out.put(line, load<std::uint32_t>(row + line));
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
