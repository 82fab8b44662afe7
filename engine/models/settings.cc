#include "engine/models/settings.h"

#include <fmt/core.h>

#include <algorithm>

namespace sluice::engine {

kernels::Activation read_activation(const Config& config, std::string_view key,
                                    const char* fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return kernels::Activation::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return kernels::Activation::kGeluTanh;
  }
  config.reject(key, "is not supported; silu and the tanh forms of gelu are");
}

void check_heads(const Config& config, std::string_view key, const kernels::Heads& heads) {
  constexpr int kMostHeads = 4096;
  if (heads.size < 2 || heads.size % 2 != 0 || heads.size > kernels::kMaxHeadSize ||
      heads.query > kMostHeads) {
    config.reject(key, fmt::format("gives {} heads of size {}; there may be up to {}, of an even "
                                   "size up to {}",
                                   heads.query, heads.size, kMostHeads, kernels::kMaxHeadSize));
  }
}

std::vector<int> read_windows(const Config& config, const std::function<bool(int layer)>& slides,
                              int fallback) {
  const int window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", fallback);
  const int layers = config.size("num_hidden_layers");
  std::vector<int> windows(layers);
  if (!config.has("layer_types")) {
    for (int layer = 0; layer < layers; ++layer) windows[layer] = slides(layer) ? window : 0;
    return windows;
  }
  const std::vector<std::string> types = config.texts("layer_types");
  if (std::ssize(types) != layers) config.reject("layer_types", "must have one entry per layer");
  std::ranges::transform(types, windows.begin(), [&](const std::string& type) {
    if (type == "full_attention") return 0;
    if (type != "sliding_attention") {
      config.reject("layer_types", fmt::format("has \"{}\", which is not supported", type));
    }
    if (window == 0) config.reject("sliding_window", "is null, but layer_types has sliding layers");
    return window;
  });
  return windows;
}

}  // namespace sluice::engine
