#include "tests/gpusim/ptx/lexer.h"

#include <algorithm>

#include "tests/gpusim/fault.h"

namespace sim {
namespace {

bool is_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%' || c == '.';
}

std::size_t end_of(std::string_view text, std::string_view closer, std::size_t from) {
  const std::size_t found = text.find(closer, from);
  return found == std::string_view::npos ? text.size() : found + closer.size();
}

}  // namespace

void Lexer::skip_blanks() {
  while (at_ < text_.size()) {
    if (text_[at_] <= ' ') {
      ++at_;
    } else if (text_.substr(at_).starts_with("//")) {
      at_ = end_of(text_, "\n", at_);
    } else if (text_.substr(at_).starts_with("/*")) {
      at_ = end_of(text_, "*/", at_ + 2);
    } else {
      return;
    }
  }
}

void Lexer::skip_word() {
  const bool directive = text_[at_++] == '.';
  while (at_ < text_.size() && !(directive && text_[at_] == '.')) {
    if (is_word(text_[at_])) {
      ++at_;
    } else if (text_.substr(at_).starts_with("::")) {
      at_ += 2;
    } else {
      return;
    }
  }
}

std::string_view Lexer::next() {
  const std::string_view taken = token_;
  skip_blanks();
  const std::size_t start = at_;
  if (at_ < text_.size()) {
    if (is_word(text_[at_])) {
      skip_word();
    } else {
      at_ = text_[at_] == '"' ? end_of(text_, "\"", at_ + 1) : at_ + 1;
    }
  }
  token_ = text_.substr(start, at_ - start);
  return taken;
}

bool Lexer::take(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!take(token)) reject();
}

void Lexer::skip_past(std::string_view token) {
  while (!take(token)) {
    if (token_.empty()) reject();
    next();
  }
}

void Lexer::reject() const {
  const std::size_t at = token_.data() - text_.data();
  const std::size_t start = text_.substr(0, at).rfind('\n') + 1;
  const std::size_t end = std::min(text_.find('\n', at), text_.size());
  unsupported("cannot parse '{}' in: {}", token_, text_.substr(start, end - start));
}

}  // namespace sim
