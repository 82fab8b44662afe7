// The flags of `vllm serve` that have no setting behind them here. A command line written for vLLM
// either means the same or stops with the flag's name.
#pragma once

#include <optional>
#include <string_view>

#include "cli/flags/flag.h"

namespace sluice::cli {

// Hidden flags that accept only the values which describe what Sluice does anyway.
Flags fixed_vllm_flags();

// Why the flag is refused, if it is one of vLLM's.
std::optional<std::string_view> missing_vllm_feature(std::string_view name);

// "--tensor-parallel-size" for "-tp", and so on. Anything else comes back as it is.
std::string_view expand_short_flag(std::string_view flag);

}  // namespace sluice::cli
