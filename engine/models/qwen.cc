#include "engine/models/families.h"
#include "engine/models/llama.h"
#include "engine/models/settings.h"

namespace sluice::engine {
namespace {

// Most Qwen configs give a `sliding_window` that they do not use.
std::vector<int> qwen_windows(const Config& config) {
  if (!config.flag("use_sliding_window", false)) return {};
  return read_windows(config, config.count("max_window_layers", 28));
}

}  // namespace

Decoder load_qwen2(const Config& config, WeightLoader& loader) {
  return load_llama_variant(config, loader, {.qkv_bias = true, .windows = qwen_windows(config)});
}

Decoder load_qwen3(const Config& config, WeightLoader& loader) {
  const bool attention_bias = config.flag("attention_bias", false);
  return load_llama_variant(config, loader,
                            {.qkv_bias = attention_bias,
                             .output_bias = attention_bias,
                             .query_key_norm = true,
                             .default_head_size = 128,
                             .windows = qwen_windows(config)});
}

}  // namespace sluice::engine
