#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/error.h"
#include "text/jinja/unicode.h"
#include "text/utf8.h"

namespace sluice::text::jinja {
namespace {

using Kind = Token::Kind;

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

// Every line ending becomes \n, and the last one goes.
std::string normalize_newlines(std::string_view source) {
  std::string out;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    out += source[i] == '\r' ? '\n' : source[i];
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(char_before(text, text.size()).code)) {
    text = text.substr(0, char_before(text, text.size()).begin);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(normalize_newlines(source)) {}

  std::vector<Token> run() {
    while (!at_end()) {
      read_data(find_tag(position_));
      if (accept("{#")) {
        skip_comment();
      } else if (accept("{{")) {
        read_tag(Kind::kPrintBegin, Kind::kPrintEnd);
      } else if (accept_bare_tag("raw")) {
        read_raw();
      } else if (accept("{%")) {
        read_tag(Kind::kBlockBegin, Kind::kBlockEnd);
      }
    }
    emit(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  bool at_end() const { return position_ == source_.size(); }
  std::string_view rest() const { return std::string_view(source_).substr(position_); }

  bool is_any(std::size_t offset, std::string_view set) const {
    return offset < source_.size() && set.find(source_[offset]) != kNotFound;
  }

  bool accept(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    position_ += text.size();
    return true;
  }

  bool accept_any(std::string_view set) {
    if (!is_any(position_, set)) return false;
    ++position_;
    return true;
  }

  void skip_while(bool (*wanted)(char32_t)) {
    while (!at_end() && wanted(char_at(source_, position_).code)) {
      position_ = char_at(source_, position_).end;
    }
  }

  int line() {
    for (; counted_ < position_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void emit(Kind kind, std::string_view text) {
    tokens_.push_back({.kind = kind, .text = std::string(text), .line = line()});
  }

  [[noreturn]] void fail(std::string_view problem) {
    throw TemplateError("line {}: {}", line(), problem);
  }

  std::size_t find_tag(std::size_t from) const {
    std::size_t brace = source_.find('{', from);
    while (brace != kNotFound && !is_any(brace + 1, "{%#")) brace = source_.find('{', brace + 1);
    return std::min(brace, source_.size());
  }

  // Emits the text up to the tag at `tag`, less the white space that the tag strips.
  void read_data(std::size_t tag) {
    std::string_view data = rest().substr(0, tag - position_);
    if (is_any(tag + 2, "-")) {
      data = without_trailing_space(data);
    } else if (is_any(tag + 1, "%#") && !is_any(tag + 2, "+")) {
      const std::size_t last_line = data.rfind('\n') + 1;
      const bool whole_line = last_line > 0 || position_ == 0 || source_[position_ - 1] == '\n';
      if (whole_line && without_trailing_space(data.substr(last_line)).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) emit(Kind::kData, data);
    position_ = tag;
  }

  // Consumes "%}", "#}" or "}}" with its sign, and the white space that it strips.
  bool accept_closer(const std::string& closer, bool trim_newline) {
    if (accept("-" + closer)) {
      skip_while(is_space);
      return true;
    }
    if (trim_newline && accept("+" + closer)) return true;
    if (!accept(closer)) return false;
    if (trim_newline) accept("\n");
    return true;
  }

  // Consumes a whole {% raw %} or {% endraw %}, or nothing.
  bool accept_bare_tag(std::string_view name) {
    const std::size_t start = position_;
    if (accept("{%")) {
      accept_any("+-");
      skip_while(is_space);
      if (accept(name)) {
        skip_while(is_space);
        if (accept_closer("%}", name == "endraw")) return true;
      }
    }
    position_ = start;
    return false;
  }

  void read_raw() {
    const std::size_t start = position_;
    for (std::size_t tag = find_tag(start); tag < source_.size(); tag = find_tag(tag + 1)) {
      position_ = tag;
      if (!accept_bare_tag("endraw")) continue;
      const std::size_t after = std::exchange(position_, start);
      read_data(tag);
      position_ = after;
      return;
    }
    position_ = start;
    fail("'raw' is never closed");
  }

  void skip_comment() {
    accept_any("+-");
    const std::size_t end = source_.find("#}", position_);
    if (end == kNotFound) fail("the comment is never closed");
    position_ = end > position_ && is_any(end - 1, "+-") ? end - 1 : end;
    accept_closer("#}", true);
  }

  void read_tag(Kind begin, Kind end) {
    const bool block = begin == Kind::kBlockBegin;
    const std::string closer = block ? "%}" : "}}";
    emit(begin, block ? "{%" : "{{");
    const int first_line = line();
    accept_any("+-");
    int brackets = 0;  // inside a dict, }} does not end the tag
    while (true) {
      skip_while(is_space);
      if (at_end()) throw TemplateError("line {}: the tag is never closed", first_line);
      const int closer_line = line();
      if (brackets <= 0 && accept_closer(closer, block)) {
        tokens_.push_back({.kind = end, .text = closer, .line = closer_line});
        return;
      }
      if (is_any(position_, "([{")) ++brackets;
      if (is_any(position_, ")]}")) --brackets;
      read_token();
    }
  }

  void read_token() {
    const std::size_t start = position_;
    if (is_any(start, kDigits)) {
      read_number();
      return;
    }
    if (is_any(start, "'\"")) {
      read_string();
      return;
    }
    skip_while([](char32_t code) { return code == '_' || is_alphanumeric(code); });
    const bool name = position_ > start;
    if (!name && !(accept("**") || accept("//") || accept("==") || accept("!=") || accept("<=") ||
                   accept(">=") || accept_any("+-*/%~[](){}<>=.:|,"))) {
      fail(fmt::format("unexpected character '{}'", encode(char_at(source_, start).code)));
    }
    emit(name ? Kind::kName : Kind::kSymbol, source_.substr(start, position_ - start));
  }

  std::string read_digits(std::string_view set) {
    std::string digits;
    while (is_any(position_, set) || (is_any(position_, "_") && is_any(position_ + 1, set))) {
      if (!accept("_")) digits += source_[position_++];
    }
    return digits;
  }

  void read_number() {
    const bool after_dot = source_[position_ - 1] == '.';  // a.0.1 is two look-ups
    for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
      if (accept(prefix)) {
        emit_integer(read_digits("0123456789abcdefABCDEF"), base);
        return;
      }
    }
    const std::string whole = read_digits(kDigits);
    std::string tail;
    if (!after_dot && is_any(position_ + 1, kDigits) && accept(".")) {
      tail = "." + read_digits(kDigits);
    }
    const std::size_t sign = is_any(position_ + 1, "+-") ? 1 : 0;
    if (!after_dot && is_any(position_, "eE") && is_any(position_ + 1 + sign, kDigits)) {
      tail += rest().substr(0, 1 + sign);
      position_ += 1 + sign;
      tail += read_digits(kDigits);
    }
    if (tail.empty()) {
      emit_integer(whole, 10);
    } else {
      emit(Kind::kFloat, whole + tail);
    }
  }

  std::int64_t to_integer(std::string_view digits, int base) {
    std::int64_t number = 0;
    const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), number, base);
    if (error != std::errc() || stop != digits.end() || number < 0) {
      fail(fmt::format("'{:.40}' is not a 64-bit number in base {}", digits, base));
    }
    return number;
  }

  void emit_integer(std::string_view digits, int base) {
    emit(Kind::kInteger, std::to_string(to_integer(digits, base)));
  }

  void read_string() {
    const int first_line = line();
    const std::string quote(1, source_[position_++]);
    std::string text;
    while (!accept(quote)) {
      if (at_end()) throw TemplateError("line {}: the string is never closed", first_line);
      if (accept("\\")) {
        text += read_escape();
      } else {
        text += source_[position_++];
      }
    }
    tokens_.push_back({.kind = Kind::kString, .text = std::move(text), .line = first_line});
  }

  // What follows a backslash. As in Python, an unknown escape keeps the backslash.
  std::string read_escape() {
    constexpr std::string_view kEscapes = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    constexpr std::string_view kOctal = "01234567";
    if (accept("\n")) return "";
    if (accept_any(kEscapes)) return {kMeanings[kEscapes.find(source_[position_ - 1])]};
    if (accept("x")) return read_code_point(2, 16);
    if (accept("u")) return read_code_point(4, 16);
    if (accept("U")) return read_code_point(8, 16);
    if (accept("N")) fail("\\N escapes are not supported");
    std::size_t digits = 0;
    while (digits < 3 && is_any(position_ + digits, kOctal)) ++digits;
    return digits > 0 ? read_code_point(digits, 8) : "\\";
  }

  std::string read_code_point(std::size_t size, int base) {
    const std::string_view digits = rest().substr(0, size);
    const std::int64_t code = to_integer(digits, base);
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) fail("the escape is no character");
    position_ += digits.size();
    return encode(static_cast<char32_t>(code));
  }

  std::string source_;
  std::size_t position_ = 0;
  std::size_t counted_ = 0;  // line_ is the line at this offset
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (const std::size_t valid = utf8::valid_prefix(source); valid < source.size()) {
    throw TemplateError("line {}: the template is not valid UTF-8",
                        1 + std::ranges::count(source.substr(0, valid), '\n'));
  }
  return Lexer(source).run();
}

}  // namespace sluice::text::jinja
