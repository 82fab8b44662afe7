#include "engine/models/families.h"
#include "engine/models/llama.h"
#include "engine/models/settings.h"

namespace sluice::engine {

Decoder load_mistral(const Config& config, WeightLoader& loader) {
  return load_llama_variant(config, loader, {.windows = read_windows(config, every_layer)});
}

}  // namespace sluice::engine
