#include "kernels/harness/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <numeric>

#include "kernels/harness/cases.h"
#include "kernels/quant/round.h"

namespace sluice::kernels::harness {
namespace {

// Groups differ in size and in balance, so that a scale or an offset from the wrong one shows.
std::vector<std::byte> random_rows(const WeightShape& shape, Random& random) {
  std::vector<std::byte> bytes(shape.bytes());
  const float bound = 1 / std::sqrt(static_cast<float>(shape.cols));
  for (int row = 0; row < shape.rows; ++row) {
    std::vector<float> values = random.values(shape.cols, bound);
    const auto out = std::span(bytes).subspan(row * shape.row_bytes(), shape.row_bytes());
    if (!shape.quantization) {
      encode(shape.type, values, out);
      continue;
    }
    for (int first = 0; first < shape.cols; first += kGroupMultiple) {
      const float gain = 0.6F + random.within(0.4F);
      const float shift = random.within((1 - gain) * bound / 2);
      for (int col = first; col < std::min(first + kGroupMultiple, shape.cols); ++col) {
        values[col] = values[col] * gain + shift;
      }
    }
    round_row(*shape.quantization, values, {*shape.quantization, shape.cols, out.data()});
  }
  return bytes;
}

class RandomWeight {
 public:
  RandomWeight(const WeightShape& shape, bool bias, std::uint32_t seed, int period)
      : shape_(shape), distinct_(cut_to(shape, period)), biases_(bias ? shape.rows : 0) {
    Random random(~seed);
    bytes_ = random_rows(distinct_, random);
    const std::vector<float> distinct_biases = random.values(distinct_.rows, 1);
    for (int row = 0; row < std::ssize(biases_); ++row) biases_[row] = distinct_biases[origin(row)];
  }

  // It refers to this.
  WeightSource source(const InputTransform& inputs) const {
    const auto read = [this, size = shape_.row_bytes()](int row, std::span<std::byte> out) {
      for (std::size_t at = 0; at < out.size(); at += size, ++row) {
        std::copy_n(&bytes_[origin(row) * size], size, &out[at]);
      }
    };
    return {shape_, read, biases_, inputs};
  }

 private:
  int origin(int row) const {
    const int period = distinct_.outputs();
    return row / shape_.outputs() * period + row % shape_.outputs() % period;
  }

  WeightShape shape_;
  WeightShape distinct_;
  std::vector<std::byte> bytes_;
  std::vector<float> biases_;
};

}  // namespace

WeightShape cut_to(WeightShape shape, int outputs) {
  shape.rows = std::min(shape.outputs(), outputs) * (shape.gated ? 2 : 1);
  return shape;
}

RandomTransform::RandomTransform(int cols, Random& random)
    : order(cols), scales(random.values(cols, 1)) {
  std::iota(order.begin(), order.end(), 0);
  for (int i = 0; i < cols; ++i) {
    std::swap(order[i], order[random.between(i, cols - 1)]);
    signs.push_back(random.chance() ? 1 : -1);
  }
}

Quantization random_quantization(std::uint32_t seed) {
  constexpr std::array kFloats{kE2M1, kE2M3, kE3M2, kE4M3};
  Random random(seed ^ 0x51ab);
  const int kind = static_cast<int>(seed % 11);
  Quantization format{.code = kind < 7 ? integer_code(kind + 2) : kFloats[kind - 7],
                      .group = random.one_of({0, 16, 32, 32, 48, 128, 512}),
                      .scale = static_cast<ScaleType>(random.between(0, 5)),
                      .offset = static_cast<Offset>(kind < 7 ? random.between(0, 2) : 0),
                      .row_factors = random.chance(),
                      .outliers = random.one_of({0, 0, 0, 8, 32}),
                      .rotation = random.one_of({0, 0, 0, 16, 64})};
  if (format.scale == ScaleType::kInt8) {
    format.super_scales = true;
    format.group = random.one_of({16, 32});
  }
  if (format.scale == ScaleType::kF8) format.row_factors = true;
  if (format.scale == ScaleType::kE8M0) format.offset = Offset::kNone;

  const std::array<std::optional<ActivationFormat>, 10> activations{{
      {},
      {},
      {{integer_code(8), 32}},
      {{integer_code(8), 0}},
      {{integer_code(8), 0, ScaleType::kF32, 0.01F}},
      {{integer_code(4), 128}},
      {{kE2M1, 16, ScaleType::kF8, random.chance() ? 0.001F : 0}},
      {{kE2M1, 32, ScaleType::kE8M0}},
      {{kE4M3, 32, ScaleType::kE8M0}},
      {{kE4M3, random.one_of({0, 128})}},
  }};
  format.activations = activations[random.between(0, activations.size() - 1)];
  return format;
}

Weight load_random_weight(Device& device, const WeightShape& shape, bool bias, std::uint32_t seed,
                          int period, const InputTransform& inputs) {
  return device.load(RandomWeight(shape, bias, seed, period).source(inputs));
}

ExpertWeights load_random_experts(Device& device, const WeightShape& shape, int count, bool bias,
                                  std::uint32_t seed, int period, Transforms transforms) {
  Random random(seed);
  std::deque<RandomWeight> weights;
  std::deque<RandomTransform> inputs;
  std::vector<WeightSource> sources;
  for (int expert = 0; expert < count; ++expert) {
    WeightShape own = shape;
    if (expert == 0 || transforms == Transforms::kOwn) {
      inputs.emplace_back(transforms == Transforms::kNone ? 0 : shape.cols, random);
    }
    if (transforms == Transforms::kOwn && own.quantization->activations) {
      own.quantization->activations->fixed_scale *= 1.5F + random.within(1);
    }
    weights.emplace_back(own, bias, seed + expert, period);
    sources.push_back(weights.back().source(inputs.back().view()));
  }
  return device.load_experts(sources);
}

}  // namespace sluice::kernels::harness
