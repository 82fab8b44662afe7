// The engine's half of a ModelSource. Both functions throw Error, naming the file at fault.
#pragma once

#include <memory>

#include "base/model_source.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config.h"

namespace sluice::engine {

// Whatever the source, the keys are those of config.json, and tensors have transformers' names.
Config read_config(const ModelSource& source);
std::unique_ptr<Checkpoint> open_checkpoint(const ModelSource& source, const Config& config);

}  // namespace sluice::engine
