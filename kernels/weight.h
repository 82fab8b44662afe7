#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/dtype.h"
#include "kernels/quant/format.h"

namespace sluice::kernels {

// A matrix with one row per output.
struct WeightShape {
  DType type = DType::kBF16;  // if it is quantized, that of the model's other weights
  int rows = 0;
  int cols = 0;
  // The first half of the rows are gates for the second half; see Linear.
  bool gated = false;
  std::optional<Quantization> quantization;

  int outputs() const { return gated ? rows / 2 : rows; }
  // As a WeightSource gives them: values of `type`, or a QuantizedRow.
  std::size_t row_bytes() const;
  std::size_t bytes() const { return rows * row_bytes(); }
  // The least that a device could hold it in.
  std::size_t packed_bytes() const;

  bool operator==(const WeightShape&) const = default;
};

// A weight as a checkpoint gives it. Devices pull it in pieces, so that no second copy is held.
struct WeightSource {
  WeightShape shape;
  // Fills `out` with whole rows, from `first_row` on. Called from several threads at once.
  std::function<void(int first_row, std::span<std::byte> out)> read;
  std::span<const float> bias;  // one per row, or empty
  InputTransform inputs;        // only if it is quantized
};

// Reads `source`, which must outlive the result, as another type. Reading throws Error if a value
// does not fit.
WeightSource converted(const WeightSource& source, DType type);

// A weight in the private layout of the device that loaded it.
struct Weight {
  WeightShape shape;
  Buffer data;
  Buffer bias;
  // The InputTransform, as it was given.
  Buffer input_order;
  Buffer input_scales;
  Buffer input_signs;
};

// One projection of all of a layer's experts. They share a shape and a format, and all or none have
// a bias. But each may have an InputTransform and a calibrated activation scale of its own.
struct ExpertWeights {
  std::vector<Weight> each;  // whose buffers may borrow from `storage`
  // Whether all do the same to their inputs, so that a token's can be prepared once.
  bool share_inputs = true;
  Buffer storage;
  Buffer directory;  // for a device whose kernels look experts up

  int count() const { return static_cast<int>(each.size()); }
  const WeightShape& shape() const { return each.front().shape; }
};

// Whether two weights can be experts beside each other, biases aside.
bool are_alike(WeightShape a, WeightShape b);
// For ExpertWeights::share_inputs.
bool share_inputs(std::span<const WeightSource> experts);

}  // namespace sluice::kernels
