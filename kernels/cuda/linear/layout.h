// How a weight lies in device memory. Our GEMM, cuBLASLt and Embed all read this one copy.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/types.h"
#include "kernels/cuda/linear/tile.h"
#include "kernels/weight.h"

namespace sluice::kernels::cuda {

// A row-major 16-bit matrix of features() by pitch(), padded with zeros. A feature is a row of the
// checkpoint's matrix. They keep their order unless the weight is gated: then each gate is followed
// by the row that it gates, so that one thread ends up with both products.
struct WeightLayout {
  WeightShape shape;

  int features() const { return round_up(shape.rows, 8); }
  int pitch() const { return round_up(shape.cols, kSliceCols); }
  int slices() const { return pitch() / kSliceCols; }
  std::size_t feature_bytes() const { return std::size_t{2} * pitch(); }
  std::size_t bytes() const { return features() * feature_bytes(); }
};

// Fills `out` with whole features from `first_feature` on. The piece must start and end at even
// features. May be called from several threads at once.
void pack_features(const WeightSource& source, int first_feature, std::span<std::byte> out);

// One value per feature, or none.
std::vector<float> pack_bias(const WeightSource& source);

}  // namespace sluice::kernels::cuda
