#include "text/grammar/scanner.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "text/grammar/budget.h"
#include "text/utf8.h"

namespace sluice::text::grammar {
namespace {

// ECMAScript's \d, \w and \s.
CharSet shorthand(char letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

// Unicode's general categories, by their names of two letters.
const std::map<std::string_view, CharSet>& categories() {
  static const auto table = [] {
    std::map<std::string_view, CharSet> sets;
    for (Symbol first = 0, next = 1; first <= kLastChar; ++next) {
      if (next <= kLastChar && utf8proc_category(next) == utf8proc_category(first)) continue;
      sets[utf8proc_category_string(first)].push_back({first, next - 1});
      first = next;
    }
    return sets;
  }();
  return table;
}

bool is_one_char(const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; }

}  // namespace

bool Scanner::take(std::string_view expected) {
  if (!rest().starts_with(expected)) return false;
  at_ += expected.size();
  return true;
}

void Scanner::expect(std::string_view expected) {
  if (!take(expected)) fail(fmt::format("expected {}", expected));
}

std::string_view Scanner::take_while(std::string_view chars) {
  const std::string_view taken = rest().substr(0, rest().find_first_not_of(chars));
  at_ += taken.size();
  return taken;
}

std::string_view Scanner::take_until(std::string_view chars) {
  const std::string_view taken = rest().substr(0, rest().find_first_of(chars));
  at_ += taken.size();
  return taken;
}

Symbol Scanner::take_char() {
  if (done()) fail("unexpected end");
  const utf8::Char next = utf8::decode(text_, at_);
  if (next.status != utf8::Status::kValid) fail("invalid UTF-8");
  at_ += next.size;
  return static_cast<Symbol>(next.code);
}

std::optional<int> Scanner::take_number() {
  const std::string_view digits = take_while("0123456789");
  if (digits.empty()) return std::nullopt;
  if (digits.size() > 9) fail("too large a count");
  return std::stoi(std::string(digits));
}

Symbol Scanner::take_hex(std::size_t digits) {
  const std::string_view hex = rest().substr(0, digits);
  unsigned code = 0;
  const auto [end, error] = std::from_chars(hex.begin(), hex.end(), code, 16);
  if (error != std::errc() || end != hex.end() || hex.size() < digits || code > kLastChar) {
    fail("malformed escape");
  }
  at_ += digits;
  return static_cast<Symbol>(code);
}

Symbol Scanner::take_unicode_escape() {
  if (take("{")) {
    const Symbol code = take_hex(rest().find('}'));
    expect("}");
    return code;
  }
  const Symbol high = take_hex(4);
  Scanner ahead = *this;
  if (high >> 10 != 0xD800 >> 10 || !ahead.take("\\u") || ahead.at_any("{")) return high;
  const Symbol low = ahead.take_hex(4);
  if (low >> 10 != 0xDC00 >> 10) return high;
  *this = ahead;
  return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
}

Symbol Scanner::take_escaped_char() {
  const Symbol letter = take_char();
  if (letter >= 0x80 || std::isalnum(letter) == 0) return letter;
  if (letter == 'x') return take_hex(2);
  if (letter == 'u') return take_unicode_escape();
  if (letter == 'U') return take_hex(8);
  if (letter == 'c' && !done() && std::isalpha(text_[at_] & 0xFF) != 0) return take_char() % 32;
  if (letter == '0' && !at_any("0123456789")) return 0;
  const std::size_t control = std::string_view("tnvfr").find(static_cast<char>(letter));
  if (control == std::string_view::npos) fail(fmt::format("\\{:c} is not supported", letter));
  return '\t' + static_cast<Symbol>(control);
}

CharSet Scanner::take_category() {
  expect("{");
  const std::string_view name = take_until("}");
  std::vector<Range> ranges;
  for (const auto& [category, set] : categories()) {
    if (category.starts_with(name)) ranges.insert(ranges.end(), set.begin(), set.end());
  }
  if (name.empty() || ranges.empty()) fail("\\p takes only a category such as L or Nd");
  expect("}");
  return char_set(std::move(ranges));
}

CharSet Scanner::take_escape() {
  if (!at_any("dDwWsSpP")) {
    const Symbol code = take_escaped_char();
    return {{code, code}};
  }
  const Symbol letter = take_char();
  const auto lower = static_cast<char>(std::tolower(letter));
  CharSet set = lower == 'p' ? take_category() : shorthand(lower);
  return lower == letter ? set : without(any_char(), set);
}

CharSet Scanner::take_class() {
  const auto take_member = [&]() -> CharSet {
    if (take("\\b")) return {{'\b', '\b'}};
    if (take("\\")) return take_escape();
    const Symbol code = take_char();
    return {{code, code}};
  };
  const bool negated = take("^");
  std::vector<Range> ranges;
  while (!take("]")) {
    CharSet member = take_member();
    if (is_one_char(member) && !rest().starts_with("-]") && take("-")) {
      const CharSet last = take_member();
      if (!is_one_char(last) || last[0].last < member[0].first) fail("malformed range");
      member[0].last = last[0].last;
    }
    spend(std::ssize(member));
    ranges.insert(ranges.end(), member.begin(), member.end());
  }
  CharSet set = char_set(std::move(ranges));
  return negated ? without(any_char(), set) : set;
}

std::optional<Count> Scanner::take_quantifier() {
  if (take("*")) return Count{};
  if (take("+")) return Count{.min = 1};
  if (take("?")) return Count{0, 1};

  Scanner ahead = *this;
  if (!ahead.take("{")) return std::nullopt;
  const std::optional<int> min = ahead.take_number();
  const std::optional<int> max = ahead.take(",") ? ahead.take_number() : min;
  if ((!min && !max) || !ahead.take("}")) return std::nullopt;
  const Count count{min.value_or(0), max.value_or(kUnbounded)};
  if (!count.possible()) fail("the counts are out of order");
  *this = ahead;
  return count;
}

void Scanner::fail(std::string_view problem) const {
  const std::string_view before = text_.substr(0, at_);
  const std::size_t line_start = before.rfind('\n') + 1;
  const std::string line =
      line_start == 0 ? "" : fmt::format("line {}, ", std::ranges::count(before, '\n') + 1);
  throw Error("{}, at {}column {}", problem, line, at_ - line_start + 1);
}

CharSet ignoring_case(const CharSet& set) {
  std::vector<Range> ranges = set;
  for (Symbol upper = 'A', lower = 'a'; upper <= 'Z'; ++upper, ++lower) {
    if (!contains(set, upper) && !contains(set, lower)) continue;
    ranges.insert(ranges.end(), {{upper, upper}, {lower, lower}});
  }
  return char_set(std::move(ranges));
}

}  // namespace sluice::text::grammar
