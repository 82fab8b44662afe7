// What the cases share in making random weights.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/harness/random.h"
#include "kernels/weight.h"

namespace sluice::kernels::harness {

// `shape` with no more than so many outputs.
WeightShape cut_to(WeightShape shape, int outputs);

struct RandomTransform {
  RandomTransform(int cols, Random& random);

  InputTransform view() const { return {order, scales, signs}; }

  std::vector<std::int32_t> order;
  std::vector<float> scales;
  std::vector<float> signs;
};

}  // namespace sluice::kernels::harness
