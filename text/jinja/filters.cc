// Filters on strings and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/json.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

Value call_on_str(std::string_view method, const Value& self, const Arguments& arguments) {
  return find_string_method(method)(to_str(self), arguments);
}

Value fallback_if_undefined(const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  if (if_false.truthy() ? self.truthy() : !self.is_undefined()) return self;
  return arguments.positional.empty() && fallback.is_undefined() ? Value::string("") : fallback;
}

Value replace(const Value& self, const Arguments& arguments) {
  const auto [old_text, new_text, count] = arguments.bind("old", "new", "count");
  return call_on_str("replace", self, {.positional = {to_str(old_text), to_str(new_text), count}});
}

Value center(const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.bind("width");
  return Value::string(pad(to_str(self).as_text(), Side::kBoth, width.int_or(80)));
}

// Unlike str.title(), this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(to_str(self).as_text(), [](char32_t previous) {
    const bool starts = previous == 0 || is_space(previous) ||
                        std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
    return starts ? Case::kUpper : Case::kLower;
  }));
}

// A string as it is, or a number of spaces.
Text indentation(const Value& width) {
  return width.is_string() ? width.as_text() : repeat(Text(" "), width.int_or(4));
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Text prefix = indentation(width);
  Text text = self.as_text();
  text.append("\n");
  const std::vector<Value> lines = split_lines(text, false);
  Text out;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) out.append(prefix);
    out.append(lines[i].as_text());
  }
  return Value::string(std::move(out));
}

Value truncate(const Value& self, const Arguments& arguments) {
  const auto [size, mid_word, given_end, leeway] =
      arguments.bind("length", "killwords", "end", "leeway");
  const Value end = given_end.is_absent() ? Value::string("...") : given_end;
  const std::int64_t limit = size.int_or(255);
  if (std::cmp_less(limit, length(end))) throw TemplateError("the length is less than the ending");
  if (static_cast<std::int64_t>(length(self)) - limit <= leeway.int_or(5)) return self;
  std::size_t cut = offset_of_char(self.as_bytes(), limit - length(end));
  if (!mid_word.truthy()) cut = std::min(cut, self.as_bytes().substr(0, cut).rfind(' '));
  Text out = self.as_text().slice(0, cut);
  out.append(end.as_text());
  return Value::string(std::move(out));
}

Value wordcount(const Value& self, const Arguments& /*arguments*/) {
  const Value text = to_str(self);
  spend_steps(text.as_text().size() / 4);
  std::size_t words = 0;
  bool in_word = false;
  for (std::size_t offset = 0; offset < text.as_text().size();) {
    const Char c = char_at(text.as_bytes(), offset);
    const bool was_in_word = std::exchange(in_word, is_alphanumeric(c.code) || c.code == '_');
    if (in_word && !was_in_word) ++words;
    offset = c.end;
  }
  return Value::count(words);
}

Value format_filter(const Value& self, const Arguments& arguments) {
  Dict named;
  for (const auto& [key, value] : arguments.named) named.set(key, value);
  const Value values =
      named.size() > 0 ? Value::dict(std::move(named)) : Value::tuple(arguments.positional);
  return Value::string(format_percent(to_str(self).as_text(), values));
}

Value escape(const Value& self, const Arguments& /*arguments*/) {
  return self.is_markup() ? self : Value::markup(escape_html(to_str(self).as_text()));
}

// transformers' own filter, not Jinja's: no HTML escapes, and the arguments of json.dumps().
Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is_absent()) {
    style.indent = indentation(width);
    style.item_separator = Text(",");
  }
  if (!separators.is_absent()) {
    if (length(separators) != 2) throw TemplateError("separators must be a pair");
    style.item_separator = get_item(separators, Value::integer(0)).as_text();
    style.key_separator = get_item(separators, Value::integer(1)).as_text();
  }
  return Value::string(to_json(self, style));
}

Value from_json(const Value& self, const Arguments& /*arguments*/) {
  const bool any_client = !self.as_text().client_spans().empty();
  return parse_json(self.as_bytes(), any_client ? Origin::kClient : Origin::kTemplate);
}

// All of a string as Python's int() or float() reads it.
template <class Number, class... Base>
std::optional<Number> parse_number(const Text& text, Base... base) {
  std::string digits(strip(text, Side::kBoth).view());
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number number{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base...);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<double> to_double(const Value& value) {
  value.require_defined();
  if (value.is_string()) return parse_number<double>(value.as_text());
  return value.is_number() ? std::optional(value.as_float()) : std::nullopt;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (const std::optional<double> number = to_double(self)) return Value::real(*number);
  return fallback.is_undefined() ? Value::real(0) : fallback;
}

Value to_int(const Value& self, const Arguments& arguments) {
  const auto [fallback, given_base] = arguments.bind("default", "base");
  if (self.is_integral()) return Value::integer(self.as_int());
  if (self.is_big_integer()) return self;
  if (self.is_string()) {
    const auto base = static_cast<int>(std::clamp<std::int64_t>(given_base.int_or(10), 2, 36));
    const Text& text = self.as_text();
    const std::size_t prefix = base == 16 && text.view().starts_with("0x") ? 2 : 0;
    const auto number = parse_number<std::int64_t>(text.slice(prefix, text.size()), base);
    if (number) return Value::integer(*number);
  }
  const std::optional<double> number = to_double(self);
  if (!number || !std::isfinite(*number)) {
    return fallback.is_undefined() ? Value::integer(0) : fallback;
  }
  if (std::abs(*number) >= 0x1p63) throw TemplateError("an integer does not fit 64 bits");
  return Value::integer(static_cast<std::int64_t>(*number));
}

Value round(const Value& self, const Arguments& arguments) {
  const auto [precision, given_method] = arguments.bind("precision", "method");
  const std::string_view method = given_method.is_absent() ? "common" : given_method.as_bytes();
  const std::int64_t digits = std::clamp<std::int64_t>(precision.int_or(0), -300, 300);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double number = self.as_float();
  if (method == "ceil") return Value::real((std::ceil(number * scale) / scale) + 0.0);
  if (method == "floor") return Value::real(std::floor(number * scale) / scale);
  if (method != "common") throw TemplateError("the method must be common, ceil or floor");
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const Value rounded = Value::real(std::nearbyint(number / unit) * unit);
    return self.is_integral() ? to_int(rounded, {}) : rounded;
  }
  if (self.is_integral()) return Value::integer(self.as_int());
  // Through decimal digits, as in Python: scaling would round twice.
  return to_float(Value::string(fmt::format("{:.{}f}", number, digits)), {});
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  return std::signbit(self.as_float()) ? negate(self) : self;
}

Value attr(const Value& self, const Arguments& arguments) {
  const auto [name] = arguments.bind("name");
  const bool entry_only = self.is_dict() && find_method(self, name.as_bytes()) == nullptr;
  return entry_only ? Value::undefined(name) : get_attribute(self, name);
}

}  // namespace

Builtin find_filter(std::string_view name) {
  using Self = const Value&;
  using Args = const Arguments&;
  static const BuiltinTable kFilters{
      {"abs", absolute},
      {"attr", attr},
      {"capitalize", [](Self self, Args args) { return call_on_str("capitalize", self, args); }},
      {"center", center},
      {"d", fallback_if_undefined},
      {"default", fallback_if_undefined},
      {"e", escape},
      {"escape", escape},
      {"float", to_float},
      {"format", format_filter},
      {"from_json", from_json},
      {"indent", indent},
      {"int", to_int},
      {"lower", [](Self self, Args args) { return call_on_str("lower", self, args); }},
      {"replace", replace},
      {"round", round},
      {"safe", [](Self self, Args) { return Value::markup(to_str(self).as_text()); }},
      {"string", [](Self self, Args) { return to_str(self); }},
      {"title", title},
      {"tojson", tojson},
      {"trim", [](Self self, Args args) { return call_on_str("strip", self, args); }},
      {"truncate", truncate},
      {"upper", [](Self self, Args args) { return call_on_str("upper", self, args); }},
      {"wordcount", wordcount},
  };
  const Builtin filter = find_in(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace sluice::text::jinja
