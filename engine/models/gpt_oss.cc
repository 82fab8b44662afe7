#include <fmt/core.h>

#include "engine/models/families.h"
#include "engine/models/llama.h"
#include "engine/models/settings.h"

namespace sluice::engine {

Decoder load_gpt_oss(const Config& config, WeightLoader& loader) {
  if (config.number("swiglu_limit", kernels::kSwigluLimit) != kernels::kSwigluLimit) {
    config.reject("swiglu_limit",
                  fmt::format("is not supported; it must be {}", kernels::kSwigluLimit));
  }
  // For this family transformers would assume YaRN, where for all others it assumes no scaling.
  if (!config.has("rope_scaling") && !config.has("rope_parameters")) {
    config.reject("rope_parameters", "is missing, and so is rope_scaling");
  }
  const bool attention_bias = config.flag("attention_bias", true);
  const auto is_even = [](int layer) { return layer % 2 == 0; };
  const MixtureVariant mixture{.routers = {"mlp.router"}, .routing = {.normalize = true}};
  Decoder model = load_llama_variant(config, loader,
                                     {.qkv_bias = attention_bias,
                                      .output_bias = attention_bias,
                                      .mlp_bias = true,
                                      .default_epsilon = 1e-5,
                                      .default_theta = 150000,
                                      .default_head_size = 64,
                                      .windows = read_windows(config, is_even, /*fallback=*/128),
                                      .activation = kernels::Activation::kClampedSwiglu,
                                      .mixture = mixture});
  for (int index = 0; index < std::ssize(model.layers); ++index) {
    model.layers[index].attention.sinks =
        loader.per_query_head(layer_prefix(loader, index) + "self_attn.sinks", model.heads.query);
  }
  return model;
}

}  // namespace sluice::engine
