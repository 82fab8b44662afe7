// What --quantization means. As in vLLM it may name the checkpoint's own method, which is detected
// anyway. Otherwise it is a Scheme. Errors read on from the flag's name.
#pragma once

#include <optional>
#include <string_view>

#include "engine/quantize/schemes.h"

namespace sluice::engine {

// Throws Error if no checkpoint could go with `choice`.
void check_quantization(std::string_view choice);

// Empty if the weights are to be used as they are. `method` is Checkpoint::method().
std::optional<Scheme> scheme_to_apply(std::string_view choice, std::string_view method);

}  // namespace sluice::engine
