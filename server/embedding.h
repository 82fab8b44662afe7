// A request for vectors and its reply, as any protocol has them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/request.h"

namespace sluice::server {

struct EmbeddingRequest : RequestContext {
  std::vector<Prompt> inputs;
  std::optional<bool> add_special_tokens;
  std::optional<std::int64_t> truncate_prompt_tokens;
  std::optional<std::int64_t> dimensions;  // keeps so many leading values, before normalizing
};

struct Embeddings {
  std::vector<std::vector<float>> vectors;  // one per input
  std::int64_t prompt_tokens = 0;
};

}  // namespace sluice::server
