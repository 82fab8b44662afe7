#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace sluice {

// An empty variable counts as unset, since that is how compose files and charts leave one out.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace sluice
