// Character classes as `tokenizers` has them outside its regular expressions.
#pragma once

#include <cstddef>
#include <string_view>

namespace sluice::text {

// The size in bytes of the White_Space at either end of valid UTF-8.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

// Whether the first or last character is a letter, mark, digit or connector. False if empty.
bool starts_with_word_char(std::string_view text);
bool ends_with_word_char(std::string_view text);

}  // namespace sluice::text
