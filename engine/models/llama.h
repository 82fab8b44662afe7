#pragma once

#include <optional>
#include <vector>

#include "engine/checkpoint/config.h"
#include "engine/models/decoder.h"
#include "engine/models/weight_loader.h"

namespace sluice::engine {

// How a family that keeps Llama's structure and tensor names departs from it.
struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  std::optional<int> default_head_size;  // otherwise the hidden size over the heads
  std::vector<int> windows;              // per layer; empty for full attention throughout
};

Decoder load_llama_variant(const Config& config, WeightLoader& loader, const LlamaVariant& variant);

}  // namespace sluice::engine
