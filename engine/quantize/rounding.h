// Rounding a checkpoint's matrices as they are read.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace sluice::engine {

// The sum of squares of each column of unquantized matrices that read the same inputs.
std::vector<float> column_energies(std::span<const StoredMatrix> matrices);

// An InputTransform's order, which moves the `count` inputs whose scores have the largest magnitude
// to the end.
std::vector<std::int32_t> outliers_last(std::span<const float> scores, int count);

// As kernels::rounded(), but it owns what it reads, and its errors name the tensor.
StoredMatrix rounded(const StoredMatrix& matrix, const kernels::Quantization& format,
                     const std::vector<std::int32_t>& order);

}  // namespace sluice::engine
