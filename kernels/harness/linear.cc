#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/harness/cases.h"
#include "kernels/harness/random.h"
#include "kernels/harness/tensor.h"

namespace sluice::kernels::harness {
namespace {

constexpr int kRowPeriod = 3;
constexpr int kOutputPeriod = 37;

// `shape` with no more than so many outputs.
WeightShape cut_to(WeightShape shape, int outputs) {
  shape.rows = std::min(shape.outputs(), outputs) * (shape.gated ? 2 : 1);
  return shape;
}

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

}  // namespace

Weight load_random_weight(Device& device, const WeightShape& shape, bool bias, std::uint32_t seed,
                          int period) {
  Random random(~seed);
  const WeightShape distinct = cut_to(shape, period);
  const auto origin = [&](int row) {
    return row / shape.outputs() * distinct.outputs() + row % shape.outputs() % period;
  };
  std::vector<std::byte> bytes(distinct.bytes());
  const float bound = 1 / std::sqrt(static_cast<float>(shape.cols));
  encode(shape.type, random.values(distinct.rows * shape.cols, bound), bytes);
  const auto read = [&](int row, std::span<std::byte> out) {
    for (std::size_t at = 0; at < out.size(); at += shape.row_bytes(), ++row) {
      std::copy_n(&bytes[origin(row) * shape.row_bytes()], shape.row_bytes(), &out[at]);
    }
  };
  const std::vector<float> distinct_biases = random.values(distinct.rows, 1);
  std::vector<float> biases(bias ? shape.rows : 0);
  for (int row = 0; row < std::ssize(biases); ++row) biases[row] = distinct_biases[origin(row)];
  return device.load({shape, read, biases});
}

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
      .activation = static_cast<Activation>(random.between(0, 2)),
      .narrow_in = random.chance(),
      .narrow_out = random.chance()};
  if (problem.shape.gated) problem.shape.rows *= 2;
  return problem;
}

std::string LinearCase::describe() const {
  return fmt::format("seed {}: {} rows by {} {}x{}{}{}{}{}", seed, rows, name_of(shape.type),
                     shape.rows, shape.cols, shape.gated ? ", gated" : "", norm ? ", norm" : "",
                     bias ? ", bias" : "", accumulate ? ", accumulated" : "");
}

// Partial sums stay near 1, so each of the K additions errs by about one rounding, and the errors
// add up as a random walk. The factor covers its tail and the gate.
Tolerance LinearCase::tolerance(DType narrow, StepKind kind) const {
  Tolerance allowed{.absolute = 16 * kRounding * std::sqrt(shape.cols + 4.0),
                    .cols = shape.outputs()};
  if (narrow == DType::kF32) return allowed;

  const double step = step_of(narrow);
  const double gate = shape.gated ? 3 : 1;
  // Tensor cores truncate, once in 16 products, and those errors all have one sign.
  allowed.absolute += gate * shape.cols / 16 * step_of(DType::kF32);
  // Rarely, a normed input, which is below 4, rounds to the neighbour of the reference's.
  if (norm) allowed.absolute += gate * 4 * step / std::sqrt(shape.cols);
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
  const Weight weight = load_random_weight(device, shape, bias, seed, corner.shape.outputs());
  const Tensor in(device, random_matrix(shape.cols, shape.cols), shape.cols,
                  narrow_in && !norm ? narrow : DType::kF32);
  const Buffer scale = device.upload(random.values(shape.cols, 1));
  const Buffer shift = device.upload(random.values(centered ? shape.cols : 0, 1));
  const int cols = shape.outputs();
  const Tensor out = accumulate
                         ? Tensor(device, random_matrix(corner.shape.outputs(), cols), cols)
                         : Tensor::poisoned(device, rows, cols, narrow_out ? narrow : DType::kF32);

  Linear op{.weight = &weight, .activation = activation, .accumulate = accumulate};
  if (norm) op.norm = {scale.data<float>(), shift.data<float>(), 1e-2F, centered};
  in_steps(device, rows, piece, kind, [&](int first, int count) {
    op.in = in.matrix().slice(first, count);
    op.out = out.matrix().slice(first, count);
    device.run(op);
  });
  return out.values();
}

std::vector<float> LinearCase::run_on_reference(Device& reference) const {
  const LinearCase corner = corner_of(*this);
  return tiled(corner.run(reference), corner.shape.outputs(), rows, shape.outputs());
}

}  // namespace sluice::kernels::harness
