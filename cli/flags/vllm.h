// The flags of `vllm serve` that have no setting behind them here. A command line written for vLLM
// either gives the same answers or stops with the flag's name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/flag.h"

namespace sluice::cli {

// Hidden flags. Some accept only the values that describe what Sluice does anyway. The rest change
// no answer, and add a line to `notices` for the caller to log.
Flags vllm_flags(std::vector<std::string>& notices);

// Why the flag is refused, if it is one of vLLM's.
std::optional<std::string_view> missing_vllm_feature(std::string_view name);

// "--tensor-parallel-size=2" for "-tp=2", and so on. Anything else comes back as it is.
std::string expand_alias(std::string_view argument);

// For the reference.
struct VllmTreatment {
  std::string flags;
  std::string verdict;
  std::string_view reason;
};

std::vector<VllmTreatment> vllm_treatments();

}  // namespace sluice::cli
