// Python's view of a string, as code points, over UTF-8 bytes. Results keep the origin of the
// bytes they were made from. A malformed sequence counts as one U+FFFD and is copied unchanged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/text.h"

namespace sluice::text::jinja {

struct Char {
  char32_t code;
  std::size_t begin;
  std::size_t end;
};

Char char_at(std::string_view bytes, std::size_t begin);
Char char_before(std::string_view bytes, std::size_t end);
std::size_t count_chars(std::string_view bytes);
// The offset of code point `index`, or the size if there are fewer.
std::size_t offset_of_char(std::string_view bytes, std::size_t index);
std::string encode(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_cased(char32_t code);
bool is_printable(char32_t code);

// As find() and rfind() on a string_view, but charged to the Budget.
std::size_t find_bytes(std::string_view haystack, std::string_view needle, std::size_t from = 0);
std::size_t rfind_bytes(std::string_view haystack, std::string_view needle);

enum class Side : std::uint8_t { kLeft, kRight, kBoth };

// Removes any of `chars`, or else white space.
Text strip(const Text& text, Side side, std::optional<std::string_view> chars = std::nullopt);

// Fills `side` up to `width` code points.
Text pad(const Text& text, Side side, std::int64_t width, const Text& fill = Text(" "));
Text repeat(const Text& text, std::int64_t times);

// Copies `text` to `out`, but for the characters to which `replacement` gives new bytes.
using Replacement = std::function<std::optional<std::string>(const Char&)>;
void append_replaced(Text& out, const Text& text, const Replacement& replacement);

enum class Case : std::uint8_t { kLower, kUpper, kTitle };

// `choose` sees the code point before each character: 0 before the first.
Text change_case(const Text& text, const std::function<Case(char32_t previous)>& choose);
Text change_case(const Text& text, Case target);

Text escape_html(const Text& text);

}  // namespace sluice::text::jinja
