// The syntax that patterns and grammars share: escapes, character classes and counts.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/symbols.h"

namespace sluice::text::grammar {

// Throws Error, with the place, for what is malformed or unsupported.
class Scanner {
 public:
  static constexpr int kMaxNesting = 100;

  explicit Scanner(std::string_view text) : text_(text) {}

  bool done() const { return at_ == text_.size(); }
  std::string_view rest() const { return text_.substr(at_); }
  bool at_any(std::string_view chars) const {
    return !done() && chars.find(text_[at_]) != chars.npos;
  }
  bool take(std::string_view expected);
  void expect(std::string_view expected);
  std::string_view take_while(std::string_view chars);
  std::string_view take_until(std::string_view chars);
  Symbol take_char();
  std::optional<int> take_number();

  Symbol take_escaped_char();  // after its backslash
  CharSet take_escape();       // the same, or a class such as \d
  CharSet take_class();        // after its [
  std::optional<Count> take_quantifier();

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  Symbol take_hex(std::size_t digits);
  Symbol take_unicode_escape();
  CharSet take_category();

  std::string_view text_;
  std::size_t at_ = 0;
};

// With both cases of each ASCII letter.
CharSet ignoring_case(const CharSet& set);

}  // namespace sluice::text::grammar
