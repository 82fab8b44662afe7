#pragma once

#include <cstddef>
#include <string_view>

namespace sim {

// Splits PTX into words, quoted strings and single marks. An opcode with its modifiers is one word;
// directives are one word each, even in ".reg.b32". The last token is empty.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { next(); }

  std::string_view peek() const { return token_; }
  std::string_view next();
  bool take(std::string_view token);
  void expect(std::string_view token);
  // Drops tokens up to and including `token`.
  void skip_past(std::string_view token);

  [[noreturn]] void reject() const;

 private:
  void skip_blanks();
  void skip_word();

  std::string_view text_;
  std::size_t at_ = 0;
  std::string_view token_;
};

}  // namespace sim
