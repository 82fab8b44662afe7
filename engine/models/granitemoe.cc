#include "engine/models/families.h"
#include "engine/models/llama.h"

namespace sluice::engine {

Decoder load_granitemoe(const Config& config, WeightLoader& loader) {
  const auto factor = [&](std::string_view key) {
    return static_cast<float>(config.number(key, 1));
  };
  const bool attention_bias = config.flag("attention_bias", false);
  // A softmax of the chosen logits alone is one of them all, normalized over the chosen.
  const MixtureVariant mixture{
      .routers = {"block_sparse_moe.router.layer", "block_sparse_moe.router"},
      .routing = {.normalize = true}};
  Decoder model = load_llama_variant(
      config, loader,
      {.qkv_bias = attention_bias, .output_bias = attention_bias, .mixture = mixture});

  model.embedding_scale = factor("embedding_multiplier");
  model.residual_scale = factor("residual_multiplier");
  model.logit_scale = 1 / factor("logits_scaling");
  for (DecoderLayer& layer : model.layers) layer.attention.scale = factor("attention_multiplier");
  return model;
}

}  // namespace sluice::engine
