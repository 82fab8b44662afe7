#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/models/decoder.h"
#include "kernels/device.h"

namespace sluice::engine {

// Moves a checkpoint's modules onto a device. A module named m has the tensors m.weight and m.bias.
class WeightLoader {
 public:
  struct Part {
    std::string module;
    int rows;
  };

  struct Options {
    bool bias = false;
    bool gated = false;
    bool transposed = false;  // stored as [inputs, outputs]
  };

  WeightLoader(Checkpoint& checkpoint, kernels::Device& device);

  bool contains(const std::string& module) const {
    return checkpoint_.contains(module + ".weight");
  }

  // Stacks modules that read the same `cols` inputs, so that one product serves them all.
  kernels::Weight linear(std::initializer_list<Part> parts, int cols, Options options);
  kernels::Weight embedding(const std::string& module, int rows, int cols);

  // The output head, unless it shares the embedding's weights.
  std::optional<kernels::Weight> head(const std::string& module, const std::string& embedding,
                                      const kernels::WeightShape& shape, bool tied);

  NormWeights rms_norm(const std::string& module, int size, double epsilon);
  NormWeights layer_norm(const std::string& module, int size, double epsilon);
  kernels::Buffer constants(std::span<const float> values) { return device_.upload(values); }

  std::int64_t bytes_loaded() const { return bytes_loaded_; }

 private:
  std::vector<float> vector(const std::string& name, int size);
  kernels::DType type_on_device(kernels::DType stored);
  void claim_memory(const Tensor& tensor, std::size_t bytes);

  Checkpoint& checkpoint_;
  kernels::Device& device_;
  std::optional<kernels::DType> narrow_;  // the device's, for the first weight
  std::int64_t free_at_start_;
  std::int64_t bytes_loaded_ = 0;
};

}  // namespace sluice::engine
