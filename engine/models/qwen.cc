#include <algorithm>

#include "engine/models/families.h"
#include "engine/models/llama.h"
#include "engine/models/settings.h"

namespace sluice::engine {
namespace {

// Most Qwen configs give a `sliding_window` that they do not use.
std::vector<int> qwen_windows(const Config& config, const std::function<bool(int layer)>& slides) {
  if (!config.flag("use_sliding_window", false)) return {};
  return read_windows(config, slides);
}

int window_layers(const Config& config) { return config.count("max_window_layers", 28); }

std::vector<int> dense_windows(const Config& config) {
  return qwen_windows(config, [&](int layer) { return layer >= window_layers(config); });
}

LlamaVariant qwen3_attention(const Config& config) {
  const bool bias = config.flag("attention_bias", false);
  return {.qkv_bias = bias, .output_bias = bias, .query_key_norm = QueryKeyNorm::kEachHead};
}

MixtureVariant qwen_mixture(const Config& config) {
  const std::vector<int> dense = config.counts("mlp_only_layers");
  const int step = config.size("decoder_sparse_step", 1);
  return {.width_key = "moe_intermediate_size",
          .routing = {.normalize = config.flag("norm_topk_prob", false)},
          .is_sparse = [dense, step](int layer) {
            return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
          }};
}

}  // namespace

Decoder load_qwen2(const Config& config, WeightLoader& loader) {
  return load_llama_variant(config, loader, {.qkv_bias = true, .windows = dense_windows(config)});
}

Decoder load_qwen2_moe(const Config& config, WeightLoader& loader) {
  // Unlike in Qwen2, it is the layers below `max_window_layers` that slide, and every other one.
  const auto slides = [&](int layer) { return layer % 2 == 0 && layer < window_layers(config); };
  MixtureVariant mixture = qwen_mixture(config);
  mixture.shared = SharedExpert{.module = "mlp.shared_expert",
                                .width = config.size("shared_expert_intermediate_size"),
                                .gate = "mlp.shared_expert_gate"};
  return load_llama_variant(config, loader,
                            {.qkv_bias = config.flag("qkv_bias", true),
                             .windows = qwen_windows(config, slides),
                             .mixture = mixture});
}

Decoder load_qwen3(const Config& config, WeightLoader& loader) {
  LlamaVariant variant = qwen3_attention(config);
  variant.default_head_size = 128;
  variant.windows = dense_windows(config);
  return load_llama_variant(config, loader, variant);
}

Decoder load_qwen3_moe(const Config& config, WeightLoader& loader) {
  LlamaVariant variant = qwen3_attention(config);
  variant.windows = qwen_windows(config, every_layer);
  variant.mixture = qwen_mixture(config);
  return load_llama_variant(config, loader, variant);
}

}  // namespace sluice::engine
