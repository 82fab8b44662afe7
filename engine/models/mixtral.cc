#include "engine/models/families.h"
#include "engine/models/llama.h"
#include "engine/models/settings.h"

namespace sluice::engine {

Decoder load_mixtral(const Config& config, WeightLoader& loader) {
  const MixtureVariant mixture{.routers = {"block_sparse_moe.gate", "mlp.gate"},
                               .routing = {.normalize = true}};
  return load_llama_variant(config, loader,
                            {.default_epsilon = 1e-5,
                             .default_theta = 1e6,
                             .windows = read_windows(config, every_layer, /*fallback=*/0),
                             .mixture = mixture});
}

}  // namespace sluice::engine
