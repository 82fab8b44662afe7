#pragma once

#include <filesystem>
#include <variant>

#include "base/gguf.h"

namespace sluice {

// Where a model is read from: a folder as transformers saves one, or a GGUF file. Whatever reads a
// part of a model has an overload for each, and std::visit picks it.
using ModelSource = std::variant<std::filesystem::path, Gguf>;

// A GGUF file is known by its contents, since caches keep it under a hash. Throws Error.
inline ModelSource open_model_source(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) return Gguf(path);
  return path;
}

}  // namespace sluice
