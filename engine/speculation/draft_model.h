#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/load.h"

namespace sluice::engine {

struct DraftModelOptions {
  std::optional<DeviceChoice> device;  // by default, the target's
  int gpu = 0;
  std::string quantization;
  std::optional<int> max_model_len;
  std::optional<std::int64_t> kv_cache_memory_bytes;
};

// Loads a draft model whole, onto a device of its own, which may be the same hardware as the
// target's. Call it before the target loads, since that takes all the memory it may; what the draft
// model has taken of that is noted in `target`. Throws Error.
std::unique_ptr<scheduler::Executor> load_draft_model(const std::filesystem::path& model,
                                                      const DraftModelOptions& draft,
                                                      EngineOptions& target);

}  // namespace sluice::engine
