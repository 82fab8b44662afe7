#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace sluice {
class Gguf;
}

namespace sluice::server {

// What a request gets for the options that it leaves out.
struct SamplingDefaults {
  double temperature = 1;
  double top_p = 1;
  int top_k = 0;
  double min_p = 0;
  double repetition_penalty = 1;
  std::optional<int> max_tokens;
};

struct GenerationConfig {
  SamplingDefaults defaults;
  std::vector<TokenId> eos_tokens;
};

// Reads generation_config.json and the end tokens of config.json. Either file may be absent.
// Throws Error, naming the file at fault.
GenerationConfig load_generation_config(const std::filesystem::path& model_dir,
                                        bool with_sampling_defaults);
// Reads what llama.cpp's converter kept of those two.
GenerationConfig load_generation_config(const Gguf& file, bool with_sampling_defaults);

// Applies --override-generation-config: a JSON object, in which null restores the neutral value.
// Throws a RequestError that names the key.
SamplingDefaults overridden(SamplingDefaults defaults, std::string_view overrides);

}  // namespace sluice::server
