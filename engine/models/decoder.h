// A decoder-only transformer, as weights on a device. Families differ only in how they fill it in.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ops.h"

namespace sluice::engine {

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
  kernels::Weight output;
  kernels::Buffer kv_scales;  // as KvPages::scales, or empty
};

struct FeedForward {
  NormWeights norm;
  kernels::Weight up;
  kernels::Activation activation = kernels::Activation::kNone;
  kernels::Weight down;
};

struct DecoderLayer {
  SelfAttention attention;
  FeedForward feed_forward;

  std::vector<const kernels::Weight*> weights() const {
    std::vector all{&attention.output, &feed_forward.up, &feed_forward.down};
    for (const kernels::Weight& weight : attention.qkv) all.push_back(&weight);
    return all;
  }
};

struct Decoder {
  int context_length = 0;
  kernels::Heads heads;
  kernels::KvType kv_type = kernels::KvType::kNarrow;
  kernels::Weight embedding;
  std::optional<kernels::Weight> position_embedding;
  std::vector<Rope> ropes;
  std::vector<DecoderLayer> layers;
  NormWeights final_norm;
  std::optional<kernels::Weight> untied_head;

  int vocab_size() const { return embedding.shape.rows; }
  int hidden_size() const { return embedding.shape.cols; }
  const kernels::Weight& head() const { return untied_head ? *untied_head : embedding; }
};

}  // namespace sluice::engine
