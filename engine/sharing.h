// Which layouts suit a model, and what each rank then holds. Both go by the model's outline (see
// Share::nothing()), and `room` is the memory that one rank has.
#pragma once

#include <cstdint>
#include <string>

#include "engine/load.h"

namespace sluice::engine {

// Throws Error, with working_layouts(), if the layout does not divide the model or the rank's
// weights would not fit.
Share choose_share(const Decoder& outline, const EngineOptions& options, int rank,
                   std::int64_t room);

// A clause that names the layouts nearest to the options' that divide the model and fit.
std::string working_layouts(const Decoder& outline, const EngineOptions& options,
                            std::int64_t room);

}  // namespace sluice::engine
