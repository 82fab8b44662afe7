// A decoder-only transformer, as weights on a device. Families differ only in how they fill it in.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/models/share.h"
#include "kernels/ops.h"

namespace sluice::engine {

// Whether a shard was left with no part of a weight.
inline bool is_empty(const kernels::WeightShape& shape) {
  return shape.rows == 0 || shape.cols == 0;
}

struct NormWeights {
  kernels::Buffer scale;
  kernels::Buffer bias;
  float epsilon = 0;
  bool centered = false;

  // Empty for a norm that the model does not have.
  std::optional<kernels::Norm> view() const {
    if (scale.size() == 0) return std::nullopt;
    return kernels::Norm{scale.data<float>(), bias.data<float>(), epsilon, centered};
  }
};

struct Rope {
  kernels::Buffer frequencies;
  float scale = 1;
};

struct SelfAttention {
  NormWeights norm;
  std::vector<kernels::Weight> qkv;  // one, unless their formats differ
  NormWeights query_norm;
  NormWeights key_norm;
  std::optional<int> rope;  // in Decoder::ropes
  int window = 0;           // 0 is full attention
  float scale = 1;
  // A shard has the columns of its own heads. If the format cannot be cut between heads, it has the
  // rows from `first_output` on, and needs every head's result.
  kernels::Weight output;
  int first_output = 0;
  kernels::Buffer kv_scales;  // as KvPages::scales, or empty
  // As in kernels::Attention.
  bool norms_span_heads = false;
  float clip = 0;
  kernels::Buffer sinks;
};

struct Mlp {
  kernels::Weight up;
  kernels::Weight down;
  std::optional<kernels::Weight> gate;  // one output, whose sigmoid scales the result
};

struct Mixture {
  kernels::Weight router;
  kernels::Routing routing;
  kernels::Buffer selection_bias;  // what `routing.bias` points to
  int active = 0;
  kernels::ExpertWeights up;
  kernels::ExpertWeights down;
  std::vector<kernels::ExpertId> slots;  // as in kernels::Experts

  int experts() const { return router.shape.rows; }  // held here or not
};

// The sum of its parts, of which it has at least one. Beside a mixture, `dense` is the shared
// expert.
struct FeedForward {
  NormWeights norm;
  kernels::Activation activation = kernels::Activation::kNone;
  std::optional<Mlp> dense;
  std::optional<Mixture> mixture;
};

struct DecoderLayer {
  SelfAttention attention;
  FeedForward feed_forward;

  // Those that every token meets.
  std::vector<const kernels::Weight*> dense_weights() const {
    std::vector all{&attention.output};
    for (const kernels::Weight& weight : attention.qkv) all.push_back(&weight);
    if (const std::optional<Mlp>& mlp = feed_forward.dense) {
      all.insert(all.end(), {&mlp->up, &mlp->down});
      if (mlp->gate) all.push_back(&*mlp->gate);
    }
    if (feed_forward.mixture) all.push_back(&feed_forward.mixture->router);
    return all;
  }
};

// The sizes and the list of layers are the whole model's, but each weight is only the share's slice
// of it. Those of other stages have a shape and no values.
struct Decoder {
  Share share;
  int context_length = 0;
  int vocabulary = 0;
  kernels::Heads heads;
  kernels::KvType kv_type = kernels::KvType::kNarrow;
  kernels::Weight embedding;
  std::optional<kernels::Weight> position_embedding;
  std::vector<Rope> ropes;
  std::vector<DecoderLayer> layers;
  NormWeights final_norm;
  std::optional<kernels::Weight> untied_head;
  bool has_head = true;  // if not, head() is only a stand-in, and its logits mean nothing
  float embedding_scale = 1;
  float residual_scale = 1;  // of all that a layer adds to the hidden state
  float logit_scale = 1;

  int vocab_size() const { return vocabulary; }
  int hidden_size() const { return embedding.shape.cols; }
  const kernels::Weight& head() const { return untied_head ? *untied_head : embedding; }

  kernels::Heads own_heads() const { return share.heads_of(heads); }
  Range stage() const { return share.layers.below(static_cast<int>(layers.size())); }
  std::span<const DecoderLayer> own_layers() const {
    return std::span(layers).subspan(stage().begin, stage().size());
  }
};

}  // namespace sluice::engine
