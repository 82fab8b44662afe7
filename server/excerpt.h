#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/utf8.h"

namespace sluice::server {

// Client text as an error message may quote it: short, and valid UTF-8.
inline std::string excerpt(std::string_view bytes, std::size_t limit = 100) {
  return text::utf8::sanitize(bytes.substr(0, limit)) + (bytes.size() > limit ? "..." : "");
}

}  // namespace sluice::server
