#pragma once

#include <algorithm>
#include <string_view>

namespace sluice::server {

inline constexpr std::string_view kSpaces = " \t\r\n";

inline bool has(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

inline std::string_view trim_left(std::string_view text, std::string_view bytes = kSpaces) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

inline std::string_view trim_right(std::string_view text, std::string_view bytes = kSpaces) {
  return text.substr(0, text.find_last_not_of(bytes) + 1);
}

inline std::string_view trim(std::string_view text) { return trim_left(trim_right(text)); }

}  // namespace sluice::server
