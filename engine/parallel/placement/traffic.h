#pragma once

#include <cstdint>
#include <vector>

namespace sluice::engine {

// What a trace adds up to, in one layer.
struct LayerTraffic {
  std::vector<std::int64_t> loads;  // tokens, by expert; empty in a dense layer
  // [a][b]: the tokens that went to expert a of the layer with experts before this one, and then to
  // b here. Empty in the first.
  std::vector<std::vector<std::int64_t>> transitions;

  int experts() const { return static_cast<int>(loads.size()); }
};

struct ExpertTraffic {
  std::int64_t tokens = 0;
  std::vector<LayerTraffic> layers;
};

}  // namespace sluice::engine
