#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "text/jinja/error.h"
#include "text/jinja/lexer.h"

namespace sluice::text::jinja {

// The parsers' cursor. A `word` is a name or a symbol.
class TokenStream {
 public:
  // Bounds the parsers' recursion.
  class Level {
   public:
    explicit Level(TokenStream& stream) : depth_(stream.depth_) {
      if (depth_ == kMaxDepth) stream.fail("the template nests too deeply");
      ++depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    static constexpr int kMaxDepth = 100;

    int& depth_;
  };

  explicit TokenStream(std::string_view source) : tokens_(tokenize(source)) {}

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  const Token& next() {
    const Token& token = peek();
    ++position_;
    return token;
  }

  bool at(Token::Kind kind) const { return peek().kind == kind; }

  bool at(std::string_view word, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
           token.text == word;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    ++position_;
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
  }

  const std::string& expect(Token::Kind kind, std::string_view description) {
    if (!at(kind)) fail_expecting(description);
    return next().text;
  }

  const std::string& expect_name() { return expect(Token::Kind::kName, "a name"); }

  [[noreturn]] void fail(std::string_view problem) const {
    throw TemplateError("line {}: {}", peek().line, problem);
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    if (at(Token::Kind::kEnd)) fail(fmt::format("expected {} before the end", expected));
    if (at(Token::Kind::kString)) fail(fmt::format("expected {}, got a string", expected));
    fail(fmt::format("expected {}, got '{:.40}'", expected, peek().text));
  }

 private:
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace sluice::text::jinja
