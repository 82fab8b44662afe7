#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include "text/utf8.h"

namespace sluice::text {
namespace {

bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

bool is_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_word_char(char32_t code) {
  const bool is_joiner = code == 0x200C || code == 0x200D;
  const bool is_enclosed_letter =
      (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
      (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  // The range holds the letters, the marks, Nd and Nl.
  return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || is_joiner ||
         is_enclosed_letter;
}

}  // namespace

std::size_t leading_space(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const utf8::Char next = utf8::decode(text, at);
    if (!is_space(next.code)) break;
    at += next.size;
  }
  return at;
}

std::size_t trailing_space(std::string_view text) {
  std::size_t end = text.size();
  while (end > 0) {
    const std::size_t last = utf8::previous(text, end);
    if (!is_space(utf8::decode(text, last).code)) break;
    end = last;
  }
  return text.size() - end;
}

bool starts_with_word_char(std::string_view text) {
  return !text.empty() && is_word_char(utf8::decode(text, 0).code);
}

bool ends_with_word_char(std::string_view text) {
  return !text.empty() && starts_with_word_char(text.substr(utf8::previous(text, text.size())));
}

}  // namespace sluice::text
