#include "engine/models/families.h"
#include "engine/models/llama.h"

namespace sluice::engine {

Decoder load_olmoe(const Config& config, WeightLoader& loader) {
  const bool attention_bias = config.flag("attention_bias", false);
  const auto clip = static_cast<float>(config.number("clip_qkv", 0));
  const MixtureVariant mixture{.routing = {.normalize = config.flag("norm_topk_prob", false)}};
  Decoder model = load_llama_variant(config, loader,
                                     {.qkv_bias = attention_bias,
                                      .output_bias = attention_bias,
                                      .query_key_norm = QueryKeyNorm::kAllHeads,
                                      .default_epsilon = 1e-5,
                                      .mixture = mixture});
  for (DecoderLayer& layer : model.layers) layer.attention.clip = clip;
  return model;
}

}  // namespace sluice::engine
