// The methods of Python's str.
#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

Value part(const Text& text, std::size_t begin, std::size_t end) {
  return Value::string(text.slice(begin, end));
}

std::string_view separator_bytes(const Value& separator) {
  if (separator.as_text().empty()) throw TemplateError("the separator is empty");
  return separator.as_bytes();
}

template <Side kSide>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [chars] = arguments.bind("chars");
  if (chars.is_absent()) return Value::string(strip(self.as_text(), kSide));
  return Value::string(strip(self.as_text(), kSide, chars.as_bytes()));
}

template <Side kSide>
Value pad_method(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind("width", "fillchar");
  return Value::string(
      pad(self.as_text(), kSide, width.as_int(), fill.is_absent() ? Text(" ") : fill.as_text()));
}

// The part of a string that has yet to be split, consumed from either end.
class Splitter {
 public:
  Splitter(const Text& text, Side side) : text_(text), side_(side), end_(text.size()) {}

  bool empty() const { return begin_ == end_; }
  Value rest() const { return part(text_, begin_, end_); }

  // Consumes white space, or all but white space.
  Value take_run(bool spaces) {
    const std::size_t from = side_ == Side::kLeft ? begin_ : end_;
    while (!empty()) {
      const Char c =
          side_ == Side::kLeft ? char_at(text_.view(), begin_) : char_before(text_.view(), end_);
      if (is_space(c.code) != spaces) break;
      (side_ == Side::kLeft ? begin_ : end_) = side_ == Side::kLeft ? c.end : c.begin;
    }
    return side_ == Side::kLeft ? part(text_, from, begin_) : part(text_, end_, from);
  }

  // Consumes the next separator and returns what came before it; undefined if there is none.
  Value take_until(std::string_view separator) {
    const std::string_view bytes = text_.view().substr(0, end_);
    const bool left = side_ == Side::kLeft;
    const std::size_t hit =
        left ? find_bytes(bytes, separator, begin_) : rfind_bytes(bytes, separator);
    if (hit == kNotFound) return {};
    if (left) return part(text_, std::exchange(begin_, hit + separator.size()), hit);
    return part(text_, hit + separator.size(), std::exchange(end_, hit));
  }

 private:
  const Text& text_;
  Side side_;
  std::size_t begin_ = 0;
  std::size_t end_;
};

template <Side kSide>
Value split(const Value& self, const Arguments& arguments) {
  const auto [separator, max_splits] = arguments.bind("sep", "maxsplit");
  const auto limit = static_cast<std::size_t>(max_splits.int_or(-1));  // negative is unlimited
  Splitter splitter(self.as_text(), kSide);
  std::vector<Value> parts;
  if (separator.is_absent()) {
    for (splitter.take_run(true); !splitter.empty() && parts.size() < limit;
         splitter.take_run(true)) {
      parts.push_back(splitter.take_run(false));
    }
    if (!splitter.empty()) parts.push_back(splitter.rest());
  } else {
    while (parts.size() < limit) {
      Value next = splitter.take_until(separator_bytes(separator));
      if (next.is_undefined()) break;
      parts.push_back(std::move(next));
    }
    parts.push_back(splitter.rest());
  }
  if (kSide == Side::kRight) std::ranges::reverse(parts);
  return Value::list(std::move(parts));
}

template <Side kSide>
Value partition(const Value& self, const Arguments& arguments) {
  const auto [separator] = arguments.bind("sep");
  const Text& text = self.as_text();
  const std::string_view needle = separator_bytes(separator);
  const bool left = kSide == Side::kLeft;
  std::size_t begin = left ? find_bytes(text.view(), needle) : rfind_bytes(text.view(), needle);
  std::size_t end = begin + needle.size();
  if (begin == kNotFound) begin = end = left ? text.size() : 0;
  return Value::tuple({part(text, 0, begin), part(text, begin, end), part(text, end, text.size())});
}

Value replace(const Value& self, const Arguments& arguments) {
  const auto [old_text, new_text, count] = arguments.bind("old", "new", "count");
  const Text& text = self.as_text();
  const std::string_view needle = old_text.as_bytes();
  Text out;
  std::size_t copied = 0;
  std::size_t from = 0;
  for (auto left = static_cast<std::size_t>(count.int_or(-1)); left > 0; --left) {
    const std::size_t hit = find_bytes(text.view(), needle, from);
    if (hit == kNotFound) break;
    out.append(text, copied, hit);
    out.append(new_text.as_text());
    from = copied = hit + needle.size();
    if (needle.empty()) from = hit < text.size() ? char_at(text.view(), hit).end : hit + 1;
  }
  out.append(text, copied, text.size());
  return Value::string(std::move(out));
}

// self[start:end]
Value window(const Value& self, const Value& start, const Value& end) {
  if (start.is_absent() && end.is_absent()) return self;
  const auto bound = [](const Value& value) { return value.is_absent() ? Value::none() : value; };
  return get_slice(self, bound(start), bound(end), Value::none());
}

template <Side kSide>
Value has_affix(const Value& self, const Arguments& arguments) {
  const auto [affix, start, end] = arguments.bind("affix", "start", "end");
  const Value text = window(self, start, end);
  const auto matches = [&](const Value& candidate) {
    const std::string_view bytes = candidate.as_bytes();
    spend_bytes(bytes.size());
    return kSide == Side::kLeft ? text.as_bytes().starts_with(bytes)
                                : text.as_bytes().ends_with(bytes);
  };
  return Value::boolean(affix.is_list() ? std::ranges::any_of(affix.as_list().items(), matches)
                                        : matches(affix));
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("affix");
  if (!has_affix<kSide>(self, arguments).truthy()) return self;
  const Text& text = self.as_text();
  const std::size_t size = affix.as_text().size();
  return kSide == Side::kLeft ? part(text, size, text.size()) : part(text, 0, text.size() - size);
}

template <Side kSide>
Value find(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind("sub", "start", "end");
  const Value text = window(self, start, end);
  const std::size_t hit = kSide == Side::kLeft ? find_bytes(text.as_bytes(), needle.as_bytes())
                                               : rfind_bytes(text.as_bytes(), needle.as_bytes());
  if (hit == kNotFound) return Value::integer(-1);
  const std::size_t skipped = start.is_absent() ? 0 : length(window(self, {}, start));
  return Value::count(skipped + count_chars(text.as_bytes().substr(0, hit)));
}

template <Side kSide>
Value index(const Value& self, const Arguments& arguments) {
  Value position = find<kSide>(self, arguments);
  if (position.as_int() < 0) throw TemplateError("substring not found");
  return position;
}

Value count(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind("sub", "start", "end");
  const Value text = window(self, start, end);
  if (needle.as_text().empty()) return Value::count(length(text) + 1);
  std::size_t hits = 0;
  for (std::size_t at = 0; (at = find_bytes(text.as_bytes(), needle.as_bytes(), at)) != kNotFound;
       at += needle.as_text().size()) {
    ++hits;
  }
  return Value::count(hits);
}

Value zfill(const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.bind("width");
  const Text& text = self.as_text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  Text out = text.slice(0, sign);
  out.append(pad(text.slice(sign, text.size()), Side::kLeft,
                 std::max<std::int64_t>(width.as_int(), 0) - sign, Text("0")));
  return Value::string(std::move(out));
}

std::size_t count_matching(const Value& self, bool (*predicate)(char32_t)) {
  const std::string_view bytes = self.as_bytes();
  spend_steps(bytes.size() / 4);
  std::size_t matches = 0;
  for (std::size_t offset = 0; offset < bytes.size();) {
    const Char c = char_at(bytes, offset);
    if (predicate(c.code)) ++matches;
    offset = c.end;
  }
  return matches;
}

template <bool (*kPredicate)(char32_t)>
Value all_chars(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(self.truthy() && count_matching(self, kPredicate) == length(self));
}

template <bool (*kPredicate)(char32_t)>
Value all_cased_chars(const Value& self, const Arguments& /*arguments*/) {
  const std::size_t cased = count_matching(self, is_cased);
  return Value::boolean(cased > 0 && count_matching(self, kPredicate) == cased);
}

template <Case kCase>
Value to_case(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(self.as_text(), kCase));
}

Value title(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(self.as_text(), [](char32_t previous) {
    return is_cased(previous) ? Case::kLower : Case::kTitle;
  }));
}

Value capitalize(const Value& self, const Arguments& /*arguments*/) {
  Case next = Case::kTitle;
  return Value::string(
      change_case(self.as_text(), [&](char32_t) { return std::exchange(next, Case::kLower); }));
}

Value join_method(const Value& self, const Arguments& arguments) {
  const auto [iterable] = arguments.bind("iterable");
  const Value items = iterate(iterable);
  for (const Value& item : items.as_list().items()) {
    if (!item.is_string()) item.fail_expecting("a string");
  }
  return Value::string(join(items.as_list().items(), self.as_text()));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind("keepends");
  return Value::list(split_lines(self.as_text(), keep_ends.truthy()));
}

Value format_method(const Value& self, const Arguments& arguments) {
  return Value::string(format_braces(self.as_text(), arguments));
}

}  // namespace

Text join(std::span<const Value> items, const Text& separator) {
  spend_steps(items.size());
  Text out;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(separator);
    append_str(out, items[i]);
  }
  return out;
}

std::vector<Value> split_lines(const Text& text, bool keep_ends) {
  std::vector<Value> lines;
  std::size_t begin = 0;
  for (std::size_t offset = 0; offset < text.size();) {
    const Char c = char_at(text.view(), offset);
    offset = c.end;
    if (!is_line_break(c.code)) continue;
    if (text.view().substr(c.begin).starts_with("\r\n")) ++offset;
    lines.push_back(part(text, begin, keep_ends ? offset : c.begin));
    begin = offset;
  }
  if (begin < text.size()) lines.push_back(part(text, begin, text.size()));
  return lines;
}

Builtin find_string_method(std::string_view name) {
  static const BuiltinTable kMethods{
      {"capitalize", capitalize},
      {"center", pad_method<Side::kBoth>},
      {"count", count},
      {"endswith", has_affix<Side::kRight>},
      {"find", find<Side::kLeft>},
      {"format", format_method},
      {"index", index<Side::kLeft>},
      {"isalnum", all_chars<is_alphanumeric>},
      {"isalpha", all_chars<is_letter>},
      {"isdecimal", all_chars<is_digit>},
      {"isdigit", all_chars<is_digit>},
      {"islower", all_cased_chars<is_lower>},
      {"isspace", all_chars<is_space>},
      {"isupper", all_cased_chars<is_upper>},
      {"join", join_method},
      {"ljust", pad_method<Side::kRight>},
      {"lower", to_case<Case::kLower>},
      {"lstrip", strip_method<Side::kLeft>},
      {"partition", partition<Side::kLeft>},
      {"removeprefix", remove_affix<Side::kLeft>},
      {"removesuffix", remove_affix<Side::kRight>},
      {"replace", replace},
      {"rfind", find<Side::kRight>},
      {"rindex", index<Side::kRight>},
      {"rjust", pad_method<Side::kLeft>},
      {"rpartition", partition<Side::kRight>},
      {"rsplit", split<Side::kRight>},
      {"rstrip", strip_method<Side::kRight>},
      {"split", split<Side::kLeft>},
      {"splitlines", splitlines},
      {"startswith", has_affix<Side::kLeft>},
      {"strip", strip_method<Side::kBoth>},
      {"title", title},
      {"upper", to_case<Case::kUpper>},
      {"zfill", zfill},
  };
  return find_in(kMethods, name);
}

}  // namespace sluice::text::jinja
