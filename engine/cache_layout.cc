#include "engine/cache_layout.h"

#include <algorithm>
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

  const std::size_t layer_bytes = device.kv_block_bytes(model.own_heads(), model.kv_type);
  for (const auto& [window, alike] : layers_by_window) {
    using Kind = scheduler::CacheGroup::Kind;
    const std::size_t first = groups.size();
    const std::size_t count = alike.size() / group_size;
    groups.resize(first + count,
                  {window == 0 ? Kind::kFullAttention : Kind::kSlidingWindow, window});
    // Groups take layers in turn, so that any stage has about as many in each.
    std::size_t dealt = 0;
    for (const int layer : alike) {
      if (!model.stage().contains(layer)) continue;
      layers[layer] = {static_cast<int>(first + dealt % count), dealt / count * layer_bytes};
      block_bytes = std::max(block_bytes, layers[layer].offset + layer_bytes);
      ++dealt;
    }
  }
}

}  // namespace sluice::engine
