#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/experts.h"
#include "engine/models/decoder.h"
#include "engine/models/weight_report.h"
#include "engine/quantize/schemes.h"
#include "kernels/device.h"

namespace sluice::engine {

// What to make of a checkpoint's weights. An empty scheme leaves its weights as they are stored;
// otherwise they are rounded to it, and must not be quantized already.
struct Formats {
  std::optional<Scheme> trunk;    // all but routed experts and routers
  std::optional<Scheme> experts;  // its `head` means nothing
  std::optional<kernels::ActivationFormat>
      activations;  // for weight-only formats that can use them
};

// Moves a checkpoint's modules onto a device. A module named m has the tensors m.weight and m.bias,
// or those that its quantized format has in place of m.weight.
class WeightLoader {
 public:
  struct Part {
    std::string module;
    int rows;
    bool sensitive = false;  // suffers more than most from coarse rounding
  };

  struct Options {
    const NormWeights* norm = nullptr;  // that the inputs come from
    bool bias = false;
    bool gated = false;
    bool transposed = false;  // as GPT-2's Conv1D is
    // It is small, and its errors would switch whole experts, so Formats do not apply to it.
    bool router = false;
  };

  struct Experts {
    kernels::ExpertWeights up;  // each stacked under its gate
    kernels::ExpertWeights down;
  };

  WeightLoader(Checkpoint& checkpoint, kernels::Device& device, const Formats& formats = {});

  bool contains(const std::string& module) const { return checkpoint_.contains_matrix(module); }

  // Stacks modules that read the same `cols` inputs into as few weights as their formats allow.
  std::vector<kernels::Weight> projections(std::initializer_list<Part> parts, int cols,
                                           Options options);
  // The same, where they must become one weight.
  kernels::Weight linear(std::initializer_list<Part> parts, int cols, Options options);

  // Those of `block`, whose inputs come from `norm`.
  Experts experts(const std::string& block, const ExpertDimensions& dimensions,
                  const NormWeights& norm);

  kernels::Weight embedding(const std::string& module, int rows, int cols);
  // It is small, and no scheme rounds it.
  kernels::Weight position_embedding(const std::string& module, int rows, int cols);
  // The output head, unless it shares the embedding's weights.
  std::optional<kernels::Weight> head(const std::string& module, const std::string& embedding,
                                      const kernels::WeightShape& shape, bool tied);

  NormWeights rms_norm(const std::string& module, int size, double epsilon);
  NormWeights layer_norm(const std::string& module, int size, double epsilon);
  kernels::Buffer kv_scales(const std::string& attention, int heads) {
    return constants(checkpoint_.take_kv_scales(attention, heads));
  }
  kernels::Buffer parameters(const std::string& tensor, int size) {
    return constants(vector(tensor, size));
  }
  kernels::Buffer constants(std::span<const float> values) { return device_.upload(values); }

  const WeightReport& report() const { return report_; }
  bool gave_activations() const { return gave_activations_; }

 private:
  // Consecutive parts as one matrix.
  struct Stack {
    StoredMatrix matrix;
    std::span<const Part> parts;
  };

  StoredMatrix take(const std::string& module, int rows, int cols, Options options);
  StoredMatrix take_vocabulary(const std::string& module, int rows, int cols);
  std::vector<std::int32_t> input_order(const Scheme& scheme,
                                        std::span<const StoredMatrix> matrices,
                                        const NormWeights* norm);
  void round_trunk(const Scheme& scheme, std::span<const Part> parts,
                   std::span<StoredMatrix> matrices, const NormWeights* norm);
  void round_experts(const Scheme& scheme, std::span<StoredExpert> experts,
                     const NormWeights& norm);
  std::vector<Stack> take_stacks(std::span<const Part> parts, int cols, Options options);
  kernels::Weight load_product(const Stack& stack, Options options);
  kernels::Weight load_table(const StoredMatrix& matrix);
  kernels::Weight load(const StoredMatrix& matrix, std::span<const float> bias, Options options);
  kernels::ExpertWeights load_experts(std::span<StoredMatrix> matrices,
                                      std::span<const std::vector<float>> biases, Options options);
  kernels::WeightSource source_of(const StoredMatrix& matrix, std::span<const float> bias,
                                  Options options);

  std::vector<float> vector(const std::string& name, int size);
  kernels::DType type_on_device(kernels::DType stored);
  void claim_memory(const StoredMatrix& matrix, std::size_t bytes);

  Checkpoint& checkpoint_;
  kernels::Device& device_;
  Formats formats_;
  bool gave_activations_ = false;
  std::optional<kernels::DType> narrow_;  // the device's, for the first weight
  std::int64_t free_at_start_;
  WeightReport report_;
};

}  // namespace sluice::engine
