#pragma once

#include <string_view>
#include <vector>

#include "cli/selftest/sizes.h"
#include "kernels/harness/tensor.h"

namespace sluice::cli::selftest {

// Whole mixture-of-experts layers with random weights: a router, a Route and an Experts. A step
// runs enough of them to read a working set. Each has a router of its own, but since few rows read
// few experts, layers take turns with the copies of those.
class ExpertLayers {
 public:
  // `format` is a scheme, or empty for bf16. This reserves the device.
  ExpertLayers(kernels::Device& device, const Sizes& sizes, const Mixture& mixture,
               std::string_view format);

  int count(int rows) const;  // of the layers in a step
  void record(int rows) const;
  const kernels::WeightShape& up_shape() const { return shapes_.up; }

  // These tell of the step that ran last.
  double bytes_per_layer(int rows) const;
  // For a library with no grouped product: the two of each expert that got rows, in bf16, and as if
  // its rows had been gathered.
  std::vector<kernels::Linear> bare_products(int rows);

 private:
  struct Layer {
    kernels::Weight router;
    kernels::Buffer chosen;
  };

  template <class Weights>
  struct Projections {
    Weights up;
    Weights down;
  };

  std::size_t expert_bytes() const;
  std::vector<int> rows_per_expert(int layer, int rows) const;

  kernels::Device& device_;
  const Sizes& sizes_;
  const Mixture& mixture_;
  Projections<kernels::WeightShape> shapes_;
  std::vector<Projections<kernels::ExpertWeights>> copies_;
  std::vector<Layer> layers_;
  kernels::harness::Tensor in_;
  kernels::harness::Tensor out_;
  kernels::harness::Tensor logits_;
  kernels::Buffer norm_scale_;
  kernels::Buffer shares_;

  // Made when bare_products() first needs them.
  std::vector<Projections<kernels::Weight>> bare_experts_;
  kernels::Buffer bare_in_;
  kernels::Buffer bare_out_;
};

}  // namespace sluice::cli::selftest
