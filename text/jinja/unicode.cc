#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "text/utf8.h"

namespace sluice::text::jinja {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

utf8proc_int32_t wide(char32_t code) { return static_cast<utf8proc_int32_t>(code); }

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(wide(code));
  return category >= first && category <= last;
}

std::string encode_wide(utf8proc_int32_t code) { return encode(static_cast<char32_t>(code)); }

std::string lower_case(std::string_view bytes, const Char& c) {
  if (c.code == U'İ') return "i\u0307";
  if (c.code == U'Σ' && c.begin > 0 && is_cased(char_before(bytes, c.begin).code) &&
      (c.end == bytes.size() || !is_cased(char_at(bytes, c.end).code))) {
    return "ς";
  }
  return encode_wide(utf8proc_tolower(wide(c.code)));
}

// utf8proc maps one code point to one. The small letters whose capital is longer (ß, ﬁ) are those
// whose case folding is longer too.
std::string upper_case(char32_t code, Case target) {
  std::array<utf8proc_int32_t, 4> folded{wide(code)};
  utf8proc_ssize_t count = 1;
  if (code >= 0x80 && is_lower(code)) {
    int boundary = 0;
    count = utf8proc_decompose_char(wide(code), folded.data(), folded.size(), UTF8PROC_CASEFOLD,
                                    &boundary);
    if (count == 1) folded[0] = wide(code);
  }
  const bool title = target == Case::kTitle;
  std::string bytes = encode_wide((title ? utf8proc_totitle : utf8proc_toupper)(folded[0]));
  for (utf8proc_ssize_t i = 1; i < count; ++i) {
    bytes += encode_wide(title ? folded.at(i) : utf8proc_toupper(folded.at(i)));
  }
  return bytes;
}

}  // namespace

Char char_at(std::string_view bytes, std::size_t begin) {
  std::size_t end = begin + 1;
  while (end < bytes.size() && utf8::is_continuation(bytes[end])) ++end;
  const utf8::Char decoded = utf8::decode(bytes, begin);
  const bool whole = begin + decoded.size == end;
  return {.code = whole ? decoded.code : utf8::kReplacementCode, .begin = begin, .end = end};
}

Char char_before(std::string_view bytes, std::size_t end) {
  return char_at(bytes.substr(0, end), utf8::previous(bytes, end));
}

std::size_t count_chars(std::string_view bytes) {
  if (bytes.empty()) return 0;
  spend_bytes(bytes.size());
  return bytes.size() - std::ranges::count_if(bytes.substr(1), utf8::is_continuation);
}

std::size_t offset_of_char(std::string_view bytes, std::size_t index) {
  std::size_t offset = 0;
  for (; index > 0 && offset < bytes.size(); --index) offset = char_at(bytes, offset).end;
  spend_bytes(offset);
  return offset;
}

std::string encode(char32_t code) {
  std::string bytes;
  utf8::append(bytes, code);
  return bytes;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) { return utf8proc_category(wide(code)) == UTF8PROC_CATEGORY_ND; }

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_upper(char32_t code) { return utf8proc_category(wide(code)) == UTF8PROC_CATEGORY_LU; }

bool is_lower(char32_t code) { return utf8proc_category(wide(code)) == UTF8PROC_CATEGORY_LL; }

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::size_t find_bytes(std::string_view haystack, std::string_view needle, std::size_t from) {
  if (from + needle.size() > haystack.size()) return kNotFound;
  if (needle.empty()) return from;
  const auto* hit = static_cast<const char*>(
      ::memmem(&haystack[from], haystack.size() - from, needle.data(), needle.size()));
  const std::size_t offset = hit == nullptr ? kNotFound : hit - haystack.data();
  spend_bytes(std::min(offset, haystack.size()) - from + needle.size());
  return offset;
}

std::size_t rfind_bytes(std::string_view haystack, std::string_view needle) {
  if (needle.size() > haystack.size()) return kNotFound;
  for (std::size_t offset = haystack.size() - needle.size() + 1; offset-- > 0;) {
    spend_bytes(needle.size());
    if (haystack.substr(offset).starts_with(needle)) return offset;
  }
  return kNotFound;
}

Text strip(const Text& text, Side side, std::optional<std::string_view> chars) {
  const std::string_view bytes = text.view();
  const auto unwanted = [&](const Char& c) {
    spend_steps();
    if (!chars) return is_space(c.code);
    return find_bytes(*chars, bytes.substr(c.begin, c.end - c.begin)) != kNotFound;
  };
  std::size_t begin = 0;
  std::size_t end = bytes.size();
  while (side != Side::kRight && begin < end && unwanted(char_at(bytes, begin))) {
    begin = char_at(bytes, begin).end;
  }
  while (side != Side::kLeft && begin < end && unwanted(char_before(bytes, end))) {
    end = char_before(bytes, end).begin;
  }
  return text.slice(begin, end);
}

Text pad(const Text& text, Side side, std::int64_t width, const Text& fill) {
  const auto length = static_cast<std::int64_t>(count_chars(text.view()));
  const std::int64_t margin = std::max(width, length) - length;
  std::int64_t left = side == Side::kLeft ? margin : 0;
  if (side == Side::kBoth) left = (margin / 2) + (margin & width & 1);  // str.center's rounding
  Text out = repeat(fill, left);
  out.append(text);
  out.append(repeat(fill, margin - left));
  return out;
}

Text repeat(const Text& text, std::int64_t times) {
  Text out;
  if (times <= 0 || text.empty()) return out;
  require_room(times, text.size());
  for (; times > 0; --times) out.append(text);
  return out;
}

void append_replaced(Text& out, const Text& text, const Replacement& replacement) {
  spend_steps(text.size() / 4);
  std::size_t copied = 0;
  for (std::size_t offset = 0; offset < text.size();) {
    const Char c = char_at(text.view(), offset);
    if (const std::optional<std::string> bytes = replacement(c)) {
      out.append(text, copied, c.begin);
      out.append(*bytes, text.origin_at(c.begin));
      copied = c.end;
    }
    offset = c.end;
  }
  out.append(text, copied, text.size());
}

Text change_case(const Text& text, const std::function<Case(char32_t previous)>& choose) {
  Text out;
  char32_t previous = 0;
  append_replaced(out, text, [&](const Char& c) -> std::optional<std::string> {
    const Case target = choose(std::exchange(previous, c.code));
    if (c.code == utf8::kReplacementCode) return std::nullopt;
    return target == Case::kLower ? lower_case(text.view(), c) : upper_case(c.code, target);
  });
  return out;
}

Text change_case(const Text& text, Case target) {
  return change_case(text, [target](char32_t) { return target; });
}

Text escape_html(const Text& text) {
  Text out;
  append_replaced(out, text, [](const Char& c) -> std::optional<std::string> {
    switch (c.code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return std::nullopt;
    }
  });
  return out;
}

}  // namespace sluice::text::jinja
