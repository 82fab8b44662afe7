#include "engine/models/llama.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "engine/models/families.h"
#include "engine/models/rope.h"
#include "engine/models/settings.h"

namespace sluice::engine {
namespace {

struct Dimensions {
  int hidden;
  kernels::Heads heads;
  double epsilon;
  kernels::Activation activation;
};

// Embedding models are saved without the prefix, even when their config names a class with a head.
// A GGUF file answers to both spellings.
std::string root_of(const WeightLoader& loader) {
  return loader.contains("embed_tokens") && !loader.contains("model.embed_tokens") ? "" : "model.";
}

Dimensions read_dimensions(const Config& config, const LlamaVariant& variant) {
  const int hidden = config.size("hidden_size");
  const int query_heads = config.size("num_attention_heads");
  const kernels::Heads heads{
      .query = query_heads,
      .kv = config.size("num_key_value_heads", query_heads),
      .size = config.size("head_dim", variant.default_head_size.value_or(hidden / query_heads))};
  check_heads(config, config.has("head_dim") ? "head_dim" : "num_attention_heads", heads);
  if (heads.query % heads.kv != 0) {
    config.reject("num_key_value_heads", "must divide num_attention_heads");
  }
  return {hidden, heads, config.number("rms_norm_eps", variant.default_epsilon),
          variant.activation ? *variant.activation : read_activation(config, "hidden_act", "silu")};
}

SelfAttention load_attention(WeightLoader& loader, const std::string& layer, const Dimensions& dims,
                             const LlamaVariant& variant) {
  const std::string module = layer + "self_attn.";
  const int query_width = dims.heads.query_width();
  const int kv_width = dims.heads.kv * dims.heads.size;
  SelfAttention attention{
      .norm = loader.rms_norm(layer + "input_layernorm", dims.hidden, dims.epsilon),
      .scale = 1 / std::sqrt(static_cast<float>(dims.heads.size)),
      .kv_scales = loader.kv_scales(layer + "self_attn", dims.heads.kv)};
  attention.qkv =
      loader.qkv({{module + "q_proj", query_width},
                  {module + "k_proj", kv_width},
                  {.module = module + "v_proj", .rows = kv_width, .sensitive = true}},
                 dims.hidden, dims.heads, {.norm = &attention.norm, .bias = variant.qkv_bias});
  loader.attention_output({module + "o_proj", dims.hidden}, dims.heads,
                          {.bias = variant.output_bias}, attention);
  if (variant.query_key_norm != QueryKeyNorm::kNone) {
    attention.norms_span_heads = variant.query_key_norm == QueryKeyNorm::kAllHeads;
    const auto norm = [&](const char* name, int width) {
      return loader.rms_norm(module + name, attention.norms_span_heads ? width : dims.heads.size,
                             dims.epsilon);
    };
    attention.query_norm = norm("q_norm", query_width);
    attention.key_norm = norm("k_norm", kv_width);
  }
  return attention;
}

FeedForward load_feed_forward(const Config& config, WeightLoader& loader, int index,
                              const Dimensions& dims, const LlamaVariant& variant) {
  const std::string layer = layer_prefix(loader, index);
  FeedForward block{
      .norm = loader.rms_norm(layer + "post_attention_layernorm", dims.hidden, dims.epsilon),
      .activation = dims.activation};
  const FeedForwardSite site{layer, index, dims.hidden, &block.norm, variant.mlp_bias};
  if (variant.mixture && variant.mixture->is_sparse(index)) {
    block.mixture = load_mixture(config, loader, site, *variant.mixture);
    block.dense = load_shared_expert(loader, site, *variant.mixture);
  } else {
    block.dense = load_mlp(loader, site, "mlp", config.size("intermediate_size"));
  }
  return block;
}

}  // namespace

std::string layer_prefix(const WeightLoader& loader, int index) {
  return fmt::format("{}layers.{}.", root_of(loader), index);
}

Decoder load_llama_variant(const Config& config, WeightLoader& loader,
                           const LlamaVariant& variant) {
  const Dimensions dims = read_dimensions(config, variant);
  Decoder model{.heads = dims.heads};

  std::map<std::string_view, int> ropes_by_layer_type;
  const auto rope_for = [&](std::string_view type) {
    const auto [entry, is_new] = ropes_by_layer_type.emplace(type, model.ropes.size());
    if (is_new) {
      const RopeSettings rope = read_rope(config, type, dims.heads.size, variant.default_theta);
      model.ropes.push_back({loader.constants(rope.frequencies), rope.scale});
      model.context_length = std::max(model.context_length, rope.context_length);
    }
    return entry->second;
  };

  for (int index = 0; index < config.size("num_hidden_layers"); ++index) {
    loader.begin_layer(index);
    const int window = variant.windows.empty() ? 0 : variant.windows[index];
    const int rope = rope_for(window == 0 ? "full_attention" : "sliding_attention");
    SelfAttention attention = load_attention(loader, layer_prefix(loader, index), dims, variant);
    attention.rope = rope;
    attention.window = window;
    model.layers.push_back(
        {std::move(attention), load_feed_forward(config, loader, index, dims, variant)});
  }
  const std::string root = root_of(loader);
  model.final_norm = loader.rms_norm(root + "norm", dims.hidden, dims.epsilon);
  loader.vocabulary({.embedding = root + "embed_tokens",
                     .head = "lm_head",
                     .size = config.size("vocab_size"),
                     .tied = config.flag("tie_word_embeddings", false),
                     .bare = root.empty() || is_bare_model(config)},
                    dims.hidden, model);
  return model;
}

Decoder load_llama(const Config& config, WeightLoader& loader) {
  const bool attention_bias = config.flag("attention_bias", false);
  return load_llama_variant(config, loader,
                            {.qkv_bias = attention_bias,
                             .output_bias = attention_bias,
                             .mlp_bias = config.flag("mlp_bias", false)});
}

}  // namespace sluice::engine
