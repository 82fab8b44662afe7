#include <fmt/core.h>

#include <cmath>

#include "engine/models/families.h"
#include "engine/models/settings.h"

namespace sluice::engine {

Decoder load_gpt2(const Config& config, WeightLoader& loader) {
  const int hidden = config.size("n_embd");
  const int heads = config.size("n_head");
  const int inner = config.size("n_inner", 4 * hidden);
  const double epsilon = config.number("layer_norm_epsilon", 1e-5);
  const auto activation = read_activation(config, "activation_function", "gelu_new");
  if (hidden % heads != 0) config.reject("n_head", "must divide n_embd");

  Decoder model{.context_length = config.size("n_positions"),
                .heads = {.query = heads, .kv = heads, .size = hidden / heads}};
  check_heads(config, "n_head", model.heads);
  const float scale = config.flag("scale_attn_weights", true)
                          ? 1 / std::sqrt(static_cast<float>(model.heads.size))
                          : 1;
  const bool scale_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);

  // The original checkpoints were saved without the prefix.
  const std::string root = loader.contains("wte") ? "" : "transformer.";
  const auto conv1d = [&](const WeightLoader::Part& part, int inputs, const NormWeights* norm) {
    return loader.linear({part}, inputs, {.norm = norm, .bias = true, .transposed = true});
  };
  for (int index = 0; index < config.size("n_layer"); ++index) {
    const std::string layer = fmt::format("{}h.{}.", root, index);
    SelfAttention attention{
        .norm = loader.layer_norm(layer + "ln_1", hidden, epsilon),
        .scale = scale_by_depth ? scale / static_cast<float>(index + 1) : scale};
    attention.qkv.push_back(conv1d({layer + "attn.c_attn", 3 * hidden}, hidden, &attention.norm));
    attention.output = conv1d({layer + "attn.c_proj", hidden}, hidden, nullptr);
    FeedForward feed_forward{.norm = loader.layer_norm(layer + "ln_2", hidden, epsilon),
                             .activation = activation};
    const WeightLoader::Part down{
        .module = layer + "mlp.c_proj", .rows = hidden, .sensitive = true};
    feed_forward.dense = Mlp{.up = conv1d({layer + "mlp.c_fc", inner}, hidden, &feed_forward.norm),
                             .down = conv1d(down, inner, nullptr)};
    model.layers.push_back({std::move(attention), std::move(feed_forward)});
  }
  model.final_norm = loader.layer_norm(root + "ln_f", hidden, epsilon);
  model.embedding = loader.embedding(root + "wte", config.size("vocab_size"), hidden);
  model.position_embedding = loader.position_embedding(root + "wpe", model.context_length, hidden);
  model.untied_head = loader.head("lm_head", root + "wte", model.embedding.shape,
                                  config.flag("tie_word_embeddings", true));
  return model;
}

}  // namespace sluice::engine
