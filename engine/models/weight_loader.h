#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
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
      activations;                      // for weight-only formats that can use them
  std::optional<kernels::DType> dtype;  // in place of the type that matrices are stored in
};

class WeightsDoNotFit : public Error {
 public:
  using Error::Error;
};

// Moves a share of a checkpoint's modules onto a device. A module named m has the tensors m.weight
// and m.bias, or those that its quantized format has in place of m.weight. Every size that it is
// given is the whole model's. Weights are rounded before they are cut, so no layout changes them.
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

  WeightLoader(Checkpoint& checkpoint, kernels::Device& device, const Formats& formats = {},
               Share share = {});

  bool contains(const std::string& module) const { return checkpoint_.contains_matrix(module); }

  // What follows belongs to this layer. The final norm goes with the last one.
  void begin_layer(int index);

  // `parts` give queries, keys and values, in that order. They are stacked into as few weights as
  // their formats allow.
  std::vector<kernels::Weight> qkv(std::initializer_list<Part> parts, int cols,
                                   const kernels::Heads& heads, Options options);
  void attention_output(const Part& part, const kernels::Heads& heads, Options options,
                        SelfAttention& into);
  // `up` is one module, or a gate and then what it gates.
  Mlp mlp(std::initializer_list<Part> up, const Part& down, Options options);
  // Every shard has all of it.
  kernels::Weight router(const Part& part, int cols, bool bias);
  // Those of `block`, whose inputs come from `norm`.
  void experts(const std::string& block, const ExpertDimensions& dimensions,
               const NormWeights& norm, Mixture& into);

  // The embedding and the output head, which may share their weights.
  struct Vocabulary {
    std::string embedding;
    std::string head;
    int size;
    bool tied;
    bool bare = false;  // there is no head, unless one is stored
  };
  void vocabulary(const Vocabulary& modules, int cols, Decoder& into);
  // It is small, so no scheme rounds it and no shard cuts it.
  kernels::Weight position_embedding(const std::string& module, int rows, int cols);

  NormWeights rms_norm(const std::string& module, int size, double epsilon);
  NormWeights layer_norm(const std::string& module, int size, double epsilon);
  kernels::Buffer kv_scales(const std::string& attention, int heads);
  kernels::Buffer per_query_head(const std::string& tensor, int heads);
  kernels::Buffer parameters(const std::string& tensor, int size) {
    return constants(vector(tensor, size));
  }
  kernels::Buffer constants(std::span<const float> values) { return device_.upload(values); }

  const WeightReport& report() const { return report_; }
  bool gave_activations() const { return gave_activations_; }

 private:
  // Consecutive parts as one matrix.
  struct Stack {
    Projection projection;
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
  Stack take_stack(std::span<const Part> parts, int cols, Options options);
  std::vector<kernels::ExpertId> keep_own_experts(std::vector<Projection>& ups,
                                                  std::vector<Projection>& downs);
  kernels::Weight load_product(const Stack& stack, Options options);
  kernels::Weight load_table(const Projection& table);
  kernels::Weight load(const Projection& projection, Options options);
  kernels::ExpertWeights load_experts(std::span<const Projection> experts, Options options);
  kernels::WeightSource source_of(const Projection& projection, Options options);
  kernels::WeightShape shape_of(const Projection& projection) {
    return source_of(projection, {}).shape;
  }

  std::vector<float> vector(const std::string& name, int size);
  kernels::DType type_on_device(kernels::DType stored);
  void claim_memory(const StoredMatrix& matrix, std::size_t bytes);

  Checkpoint& checkpoint_;
  kernels::Device& device_;
  Formats formats_;
  Share share_;
  int layer_ = 0;
  bool is_held_ = true;  // if not, weights get their shapes and nothing else
  bool gave_activations_ = false;
  std::optional<kernels::DType> narrow_;  // the device's, for the first weight
  std::int64_t free_at_start_;
  WeightReport report_;
};

}  // namespace sluice::engine
