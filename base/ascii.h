// Letter case for flags, protocol words and file names. Only A to Z have it, whatever the locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace sluice {

constexpr char lowercase(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

inline std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = lowercase(letter);
  return result;
}

constexpr bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return lowercase(x) == lowercase(y); });
}

}  // namespace sluice
