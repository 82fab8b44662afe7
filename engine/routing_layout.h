#pragma once

#include <vector>

#include "engine/models/decoder.h"

namespace sluice::engine {

// Where a step keeps its routing: a row per token, with each layer's experts side by side.
struct RoutingLayout {
  struct Layer {
    int offset = 0;
    int active = 0;  // 0 in a dense layer
    int experts = 0;
  };

  explicit RoutingLayout(const Decoder& model) {
    for (const DecoderLayer& layer : model.layers) {
      const std::optional<Mixture>& mixture = layer.feed_forward.mixture;
      layers.push_back(mixture ? Layer{pitch, mixture->active, mixture->experts()} : Layer{});
      pitch += layers.back().active;
    }
  }

  std::vector<Layer> layers;
  int pitch = 0;
};

}  // namespace sluice::engine
