#include "engine/cache_layout.h"

#include <map>
#include <numeric>

namespace sluice::engine {

CacheLayout::CacheLayout(const Decoder& model, const kernels::Device& device)
    : layers(model.layers.size()) {
  std::map<int, std::vector<int>> layers_by_window;
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    layers_by_window[model.layers[layer].attention.window].push_back(layer);
  }
  std::size_t group_size = 0;
  for (const auto& [window, alike] : layers_by_window) {
    group_size = std::gcd(group_size, alike.size());
  }

  const std::size_t layer_bytes = device.kv_block_bytes(model.heads, model.kv_type);
  block_bytes = group_size * layer_bytes;
  for (const auto& [window, alike] : layers_by_window) {
    using Kind = scheduler::CacheGroup::Kind;
    for (std::size_t i = 0; i < alike.size(); ++i) {
      if (i % group_size == 0) {
        groups.push_back({window == 0 ? Kind::kFullAttention : Kind::kSlidingWindow, window});
      }
      layers[alike[i]] = {static_cast<int>(groups.size()) - 1, i % group_size * layer_bytes};
    }
  }
}

}  // namespace sluice::engine
