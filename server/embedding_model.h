// Whether a model is served for text or for vectors, and how its hidden states become one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "scheduler/sampling_params.h"

namespace sluice::server {

// With kAuto, a model does whatever its files allow, which may be both.
enum class Runner : std::uint8_t { kAuto, kGenerate, kPooling };

struct Pooler {
  scheduler::Pooling pooling = scheduler::Pooling::kLastToken;
  bool normalize = true;
  std::optional<std::int64_t> dimensions;  // for requests that name none
};

struct EmbeddingOptions {
  Runner runner = Runner::kAuto;
  bool convert = false;       // --convert embed, which implies kPooling
  std::string pooler_config;  // a JSON object, or empty
};

struct EmbeddingModel {
  Runner runner = Runner::kAuto;
  std::optional<Pooler> pooler;  // if the files or the flags call for one
};

// Reads sentence-transformers' files in a folder, or a GGUF file's pooling type. Throws Error,
// naming the file or flag at fault.
EmbeddingModel load_embedding_model(const std::filesystem::path& model,
                                    const EmbeddingOptions& options);

// Applies --pooler-config. Throws a RequestError that names the key.
Pooler with_pooler_config(Pooler pooler, std::string_view config);

}  // namespace sluice::server
