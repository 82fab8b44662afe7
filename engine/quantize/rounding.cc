#include "engine/quantize/rounding.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "kernels/quant/round.h"

namespace sluice::engine {

std::vector<float> column_energies(std::span<const StoredMatrix> matrices) {
  std::vector<float> energies(matrices.front().shape.cols);
  std::vector<float> weights(energies.size());
  for (const StoredMatrix& matrix : matrices) {
    std::vector<std::byte> bytes(matrix.shape.row_bytes());
    for (int row = 0; row < matrix.shape.rows; ++row) {
      matrix.read(row, bytes);
      decode(matrix.shape.type, bytes, weights);
      for (std::size_t col = 0; col < weights.size(); ++col) {
        energies[col] += weights[col] * weights[col];
      }
    }
  }
  return energies;
}

std::vector<std::int32_t> outliers_last(std::span<const float> scores, int count) {
  std::vector<std::int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto magnitude = [&](int col) {
    return std::isnan(scores[col]) ? 0 : std::abs(scores[col]);
  };
  std::ranges::stable_sort(order, {}, magnitude);
  // The rest keep their order, so that gathering them reads memory front to back.
  std::sort(order.begin(), order.end() - count);
  return order;
}

StoredMatrix rounded(const StoredMatrix& matrix, const kernels::Quantization& format,
                     const std::vector<std::int32_t>& order) {
  struct Stages {
    std::vector<std::int32_t> order;
    kernels::WeightSource plain;
    kernels::WeightSource coded;  // refers to the two above
  };
  const auto stages = std::make_shared<Stages>(Stages{order, {matrix.shape, matrix.read}});
  stages->coded = kernels::rounded(stages->plain, format, stages->order);
  const auto read = [stages, origin = matrix.origin](int first_row, std::span<std::byte> out) {
    try {
      stages->coded.read(first_row, out);
    } catch (const Error& error) {
      throw Error("{}: {}", origin, error.what());
    }
  };
  return {matrix.origin, stages->coded.shape, read, order};
}

}  // namespace sluice::engine
