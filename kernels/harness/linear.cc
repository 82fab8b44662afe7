#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "kernels/harness/cases.h"
#include "kernels/harness/random.h"
#include "kernels/harness/tensor.h"
#include "kernels/harness/weights.h"

namespace sluice::kernels::harness {
namespace {

constexpr int kRowPeriod = 3;
constexpr int kOutputPeriod = 37;

// The part of a problem that the rest repeats.
LinearCase corner_of(LinearCase problem) {
  if (!std::exchange(problem.repeats, false)) return problem;
  problem.rows = std::min(problem.rows, kRowPeriod);
  problem.shape = cut_to(problem.shape, kOutputPeriod);
  return problem;
}

std::vector<float> tiled(const std::vector<float>& corner, int corner_cols, int rows, int cols) {
  std::vector<float> values(rows * cols);
  for (int row = 0; row < rows; ++row) {
    const float* from = &corner[row * corner_cols % corner.size()];
    for (int col = 0; col < cols; col += corner_cols) {
      std::copy_n(from, std::min(corner_cols, cols - col), &values[row * cols + col]);
    }
  }
  return values;
}

constexpr float kMarginValue = 7;

std::vector<float> with_margins(std::span<const float> values, int cols, int margin) {
  std::vector<float> wide;
  for (; !values.empty(); values = values.subspan(cols)) {
    wide.insert(wide.end(), margin, kMarginValue);
    wide.insert(wide.end(), values.begin(), values.begin() + cols);
    wide.insert(wide.end(), margin, kMarginValue);
  }
  return wide;
}

std::vector<float> without_margins(std::span<const float> wide, int cols, int margin) {
  std::vector<float> values;
  for (std::size_t at = 0; at < wide.size(); ++at) {
    const int col = static_cast<int>(at % (cols + 2 * margin)) - margin;
    if (col >= 0 && col < cols) {
      values.push_back(wide[at]);
    } else if (wide[at] != kMarginValue) {
      throw Error("a kernel wrote beside its columns");
    }
  }
  return values;
}

}  // namespace

LinearCase LinearCase::random(std::uint32_t seed, int multiple) {
  Random random(seed);
  LinearCase problem{
      .seed = seed,
      .rows = random.between(1, random.one_of({2, 13, 13, 40, 150})),
      .shape = {.type = static_cast<DType>(seed % 3),
                .rows = round_up(random.one_of({1, 15, 16, 17, 32, 33, 75}), multiple),
                .cols = round_up(random.one_of({1, 7, 16, 50, 512, 513, 1100}), multiple),
                .gated = random.chance()},
      .bias = random.chance(),
      .norm = random.chance(),
      .centered = random.chance(),
      .accumulate = random.chance(),
      .activation = static_cast<Activation>(random.between(0, 4)),
      .narrow_in = random.chance(),
      .narrow_out = random.chance(),
      .scaled = seed % 4 == 1};
  if (problem.shape.gated) problem.shape.rows *= 2;
  return problem;
}

LinearCase LinearCase::random(std::uint32_t seed, const Quantization& format, int multiple) {
  LinearCase problem = random(seed, multiple);
  Random random(~seed);
  problem.shape.quantization = format;
  problem.shape.cols = round_up(problem.shape.cols, std::max(1, format.rotation)) + format.outliers;
  problem.transforms = random.between(0, 3) == 0;
  problem.margin = random.one_of({0, 0, 3 * multiple});
  return problem;
}

std::string LinearCase::describe() const {
  const std::string format = shape.quantization ? " (" + shape.quantization->describe() + ")" : "";
  return fmt::format("seed {}: {} rows by {}{} {}x{}{}{}{}{}", seed, rows, name_of(shape.type),
                     format, shape.rows, shape.cols, shape.gated ? ", gated" : "",
                     norm ? ", norm" : "", bias ? ", bias" : "", accumulate ? ", accumulated" : "");
}

// Partial sums stay near 1, so each of the K additions errs by about one rounding, and the errors
// add up as a random walk. The factor covers its tail and the gate.
Tolerance LinearCase::tolerance(DType narrow, StepKind kind) const {
  Tolerance allowed{.absolute = 16 * kRounding * std::sqrt(shape.cols + 4.0),
                    .cols = shape.outputs()};
  const double gate = !shape.gated ? 1 : activation == Activation::kClampedSwiglu ? 4 : 3;
  // Rarely, an input that the device computed rounds to the code beside the reference's.
  if (const auto& format = shape.quantization;
      format && format->activations && (norm || format->rotation > 0)) {
    const CodeType code = format->activations->code;
    const double widest_gap = code.largest() - code.value(code.largest_code() - 1);
    allowed.rarely = gate * 4 * widest_gap / code.largest() / std::sqrt(shape.cols);
    if (repeats) allowed.rare_share = 1 - 1.0 / kRowPeriod;  // each such row recurs
  }
  if (narrow == DType::kF32) return allowed;

  const double step = step_of(narrow);
  // Tensor cores truncate, once in 16 products, and those errors all have one sign.
  allowed.absolute += gate * shape.cols / 16 * step_of(DType::kF32);
  // Rarely, a normed input, which is below 4, rounds to the neighbour of the reference's.
  if (norm) allowed.absolute += gate * 4 * step / std::sqrt(shape.cols);
  // Decoding to 16 bits rounds a scale, a minimum, their result and a scaled input by half a step
  // each, and the terms of a sum are about 1 in all. FP8 tensor cores lose less than that.
  if (shape.quantization) allowed.absolute += gate * 2 * step;
  // A library may round the product before the bias and the activation see it.
  if (!kind.exact) allowed.absolute += gate * step;
  if (narrow_out && !accumulate) allowed.relative = step;
  return allowed;
}

std::vector<float> LinearCase::run(Device& device, int piece, StepKind kind) const {
  piece = std::min(piece, rows);
  device.reserve({.rows = piece, .linear_inputs = shape.cols, .linear_outputs = shape.rows});
  Random random(seed + 1);
  const DType narrow = device.activation_type(shape.type);
  const LinearCase corner = corner_of(*this);
  const auto random_matrix = [&](int corner_cols, int cols) {
    return tiled(random.values(corner.rows * corner_cols, 1), corner_cols, rows, cols);
  };
  const RandomTransform transform(transforms ? shape.cols : 0, random);
  const Weight weight =
      load_random_weight(device, shape, bias, seed, corner.shape.outputs(), transform.view());
  const Tensor in(device, random_matrix(shape.cols, shape.cols), shape.cols,
                  narrow_in && !norm ? narrow : DType::kF32);
  const Buffer scale = device.upload(random.values(shape.cols, 1));
  const Buffer shift = device.upload(random.values(centered ? shape.cols : 0, 1));
  const int cols = shape.outputs();
  const std::vector<float> before = accumulate ? random_matrix(corner.shape.outputs(), cols)
                                               : std::vector(rows * cols, std::nanf(""));
  const Tensor out(device, with_margins(before, cols, margin), cols + 2 * margin,
                   narrow_out && !accumulate ? narrow : DType::kF32);
  const Buffer row_scales = device.upload(scaled ? random_matrix(1, 1) : std::vector<float>{});

  Linear op{.weight = &weight,
            .activation = activation,
            .accumulate = accumulate,
            .first_output = margin,
            .scale = scaled ? 0.7F : 1};
  if (norm) op.norm = {scale.data<float>(), shift.data<float>(), 1e-2F, centered};
  in_steps(device, rows, piece, kind, [&](int first, int count) {
    op.in = in.matrix().slice(first, count);
    op.out = out.matrix().slice(first, count);
    if (scaled) op.row_scales = row_scales.data<float>() + first;
    device.run(op);
  });
  return without_margins(out.values(), cols, margin);
}

std::vector<float> LinearCase::run_on_reference(Device& reference) const {
  const LinearCase corner = corner_of(*this);
  return tiled(corner.run(reference), corner.shape.outputs(), rows, shape.outputs());
}

}  // namespace sluice::kernels::harness
