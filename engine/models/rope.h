#pragma once

#include <string_view>
#include <vector>

#include "engine/checkpoint/config.h"

namespace sluice::engine {

struct RopeSettings {
  std::vector<float> frequencies;  // radians per position, for each pair of a head's elements
  float scale = 1;                 // of cos and sin
  int context_length = 0;          // after any scaling
};

// Reads transformers v4's `rope_theta` and `rope_scaling` or v5's `rope_parameters`, which may be
// keyed by layer type.
RopeSettings read_rope(const Config& config, std::string_view layer_type, int head_size,
                       double default_theta);

}  // namespace sluice::engine
