#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/config.h"
#include "engine/models/decoder.h"
#include "engine/models/feed_forward.h"
#include "engine/models/weight_loader.h"

namespace sluice::engine {

enum class QueryKeyNorm : std::uint8_t { kNone, kEachHead, kAllHeads };

// How a family that keeps Llama's structure and tensor names departs from it.
struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  QueryKeyNorm query_key_norm = QueryKeyNorm::kNone;
  double default_epsilon = 1e-6;
  double default_theta = 10000;
  std::optional<int> default_head_size;           // otherwise the hidden size over the heads
  std::vector<int> windows;                       // per layer; empty for full attention throughout
  std::optional<kernels::Activation> activation;  // otherwise `hidden_act`
  std::optional<MixtureVariant> mixture;
};

// What the names of a layer's tensors start with.
std::string layer_prefix(const WeightLoader& loader, int index);

Decoder load_llama_variant(const Config& config, WeightLoader& loader, const LlamaVariant& variant);

}  // namespace sluice::engine
