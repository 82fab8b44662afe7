#include "text/jinja/format.h"

#include <cmath>

#include "text/jinja/error.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

void append_quoted(Text& out, const Text& text) {
  const bool has_single = text.view().find('\'') != std::string_view::npos;
  const bool has_double = text.view().find('"') != std::string_view::npos;
  const std::string quote = has_single && !has_double ? "\"" : "'";
  out.append(quote);
  append_replaced(out, text, [&](const Char& c) -> std::optional<std::string> {
    if (c.code == '\n') return "\\n";
    if (c.code == '\r') return "\\r";
    if (c.code == '\t') return "\\t";
    if (c.code == '\\' || c.code == static_cast<char32_t>(quote[0])) return "\\" + encode(c.code);
    if (is_printable(c.code)) return std::nullopt;
    const std::uint32_t code = c.code;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
}

void append_list(Text& out, const List& list) {
  const bool tuple = list.kind() == ListKind::kTuple;
  out.append(tuple ? "(" : "[");
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (i > 0) out.append(", ");
    append_repr(out, list.items()[i]);
  }
  if (tuple && list.size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
}

void append_dict(Text& out, const Dict& dict) {
  out.append("{");
  for (std::size_t i = 0; i < dict.size(); ++i) {
    if (i > 0) out.append(", ");
    append_repr(out, dict.key(i));
    out.append(": ");
    append_repr(out, dict.value(i));
  }
  out.append("}");
}

// What the two kinds of pattern can say about one field.
struct Field {
  Text fill{" "};
  char align = 0;  // <, >, ^, = (between sign and digits), or 0 for the type's own
  char sign = '-';
  std::int64_t width = 0;
  std::optional<std::int64_t> precision;
  char type = 0;
};

// Consumes a pattern from the left.
class Scanner {
 public:
  explicit Scanner(std::string_view rest) : rest_(rest) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // The next character if it is in `set`, or 0.
  char take_any(std::string_view set) {
    return !rest_.empty() && set.find(rest_[0]) != std::string_view::npos ? take(1)[0] : '\0';
  }

  std::string_view take_until(std::string_view set) { return take(rest_.find_first_of(set)); }

  std::int64_t take_number() {
    constexpr std::int64_t kMax = 10'000;
    std::int64_t number = 0;
    while (const char digit = take_any("0123456789")) {
      number = (number * 10) + (digit - '0');
      if (number > kMax) throw TemplateError("a number in a format is above {}", kMax);
    }
    return number;
  }

 private:
  std::string_view rest_;
};

std::string format_number(const Value& value, const Field& field) {
  const std::string sign(1, field.sign);
  if (std::string_view("dxXob").find(field.type) != std::string_view::npos) {
    return fmt::format(fmt::runtime("{:" + sign + field.type + "}"), value.as_int());
  }
  if (field.type != 0 || field.precision) {
    const char type = field.type == 0 ? 'g' : field.type;
    return fmt::format(fmt::runtime("{:" + sign + ".{}" + type + "}"), value.as_float(),
                       field.precision.value_or(6));
  }
  const std::string plain(to_str(value).as_bytes());
  return field.sign == '-' || plain.starts_with('-') ? plain : sign + plain;
}

void append_field(Text& out, const Value& value, const Field& field) {
  const bool numeric = field.type != 's' && (field.type != 0 || value.is_number());
  Text text = numeric ? Text(format_number(value, field)) : to_str(value).as_text();
  if (!numeric && field.precision) {
    text = text.slice(0, offset_of_char(text.view(), *field.precision));
  }
  const std::int64_t margin = field.width - static_cast<std::int64_t>(count_chars(text.view()));
  std::int64_t left = field.align == '<' || (field.align == 0 && !numeric) ? 0 : margin;
  if (field.align == '^') left = margin / 2;
  const bool sign_first = field.align == '=' && Scanner(text.view()).take_any("+- ") != 0;
  const std::size_t split = sign_first ? 1 : 0;
  out.append(text, 0, split);
  out.append(repeat(field.fill, left));
  out.append(text, split, text.size());
  out.append(repeat(field.fill, margin - left));
}

Value repr(const Value& value) {
  Text text;
  append_repr(text, value);
  return Value::string(std::move(text));
}

// [flags][width][.precision]type
Field parse_percent_field(Scanner& scanner) {
  Field field{.align = '>'};
  bool zeros = false;
  while (const char flag = scanner.take_any("-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '+' || flag == ' ') field.sign = flag;
    zeros = zeros || flag == '0';
  }
  field.width = scanner.take_number();
  if (scanner.take_any(".") != 0) field.precision = scanner.take_number();
  field.type = scanner.take_any("srdixXoeEfFgG");
  if (field.type == 0) throw TemplateError("unsupported % format");
  if (field.type == 'i') field.type = 'd';
  if (zeros && field.align == '>' && field.type != 's' && field.type != 'r') {
    field.fill = Text("0");
    field.align = '=';
  }
  return field;
}

void append_percent_field(Text& out, Value value, Field field) {
  if (field.type == 'r') {
    value = repr(value);
    field.type = 's';
  } else if (field.type == 'd' && !value.is_integral()) {
    value = Value::real(std::trunc(value.as_float()) + 0.0);  // the sum turns -0 into 0
    field.type = 'f';
    field.precision = 0;
  }
  append_field(out, value, field);
}

// [[fill]align][sign][0][width][.precision][type]
Field parse_brace_field(std::string_view spec) {
  Field field;
  Scanner scanner(spec);
  const std::size_t first = offset_of_char(spec, 1);
  if (Scanner(spec.substr(first)).take_any("<>^=") != 0) field.fill = Text(scanner.take(first));
  field.align = scanner.take_any("<>^=");
  if (const char sign = scanner.take_any("+- ")) field.sign = sign;
  if (scanner.take_any("0") != 0) {
    field.fill = Text("0");
    if (field.align == 0) field.align = '=';
  }
  field.width = scanner.take_number();
  if (scanner.take_any(".") != 0) field.precision = scanner.take_number();
  field.type = scanner.take_any("sdxXobeEfFgG");
  if (!scanner.rest().empty()) throw TemplateError("unsupported format '{:.80}'", spec);
  return field;
}

// [name][!conversion][:spec]
void append_brace_field(Text& out, std::string_view contents, const Arguments& arguments,
                        std::size_t& next) {
  Scanner scanner(contents);
  const std::string_view name = scanner.take_until("!:");
  Value value;
  if (name.find_first_not_of("0123456789") == std::string_view::npos) {
    const std::size_t index = name.empty() ? next++ : Scanner(name).take_number();
    if (index >= arguments.positional.size()) throw TemplateError("too few values to format");
    value = arguments.positional[index];
  } else {
    spend_steps(arguments.named.size());
    value = arguments.find_named(name);
    if (value.is_undefined()) throw TemplateError("no value to format for '{:.80}'", name);
  }
  if (scanner.take_any("!") != 0) value = scanner.take(1) == "r" ? repr(value) : to_str(value);
  scanner.take_any(":");
  append_field(out, value, parse_brace_field(scanner.rest()));
}

// Copies the pattern up to the next of `stops`, which it consumes and returns; 0 at the end.
char copy_literal(Text& out, const Text& pattern, Scanner& scanner, std::string_view stops) {
  const std::size_t begin = pattern.size() - scanner.rest().size();
  out.append(pattern, begin, begin + scanner.take_until(stops).size());
  return scanner.take_any(stops);
}

void copy_last_taken(Text& out, const Text& pattern, const Scanner& scanner) {
  const std::size_t end = pattern.size() - scanner.rest().size();
  out.append(pattern, end - 1, end);
}

}  // namespace

void append_str(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value.as_text());
  } else if (!value.is_undefined()) {
    append_repr(out, value);
  }
}

Value to_str(const Value& value) {
  if (value.is_string()) return value;
  return value.is_undefined() ? Value::string("") : repr(value);
}

void append_repr(Text& out, const Value& value) {
  const Nesting nesting;
  if (value.is_big_integer()) {
    out.append(value.big_integer_digits());
    return;
  }
  switch (value.kind()) {
    case Value::Kind::kUndefined: out.append("Undefined"); break;
    case Value::Kind::kNone: out.append("None"); break;
    case Value::Kind::kBool: out.append(value.truthy() ? "True" : "False"); break;
    case Value::Kind::kInt: out.append(std::to_string(value.as_int())); break;
    case Value::Kind::kFloat: out.append(float_repr(value.as_float())); break;
    case Value::Kind::kString: append_quoted(out, value.as_text()); break;
    case Value::Kind::kList: append_list(out, value.as_list()); break;
    case Value::Kind::kDict: append_dict(out, value.as_dict()); break;
    case Value::Kind::kObject: out.append(fmt::format("<{}>", value.type_name())); break;
  }
}

std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  // fmt, like Python, prints the shortest digits that round-trip, with an exponent from 1e16.
  std::string text = fmt::format("{}", value);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

Text format_percent(const Text& pattern, const Value& arguments) {
  const bool tuple = arguments.is_list() && arguments.as_list().kind() == ListKind::kTuple;
  std::span values = tuple ? std::span(arguments.as_list().items()) : std::span(&arguments, 1);
  Text out;
  Scanner scanner(pattern.view());
  while (copy_literal(out, pattern, scanner, "%") != 0) {
    if (scanner.take_any("%") != 0) {
      copy_last_taken(out, pattern, scanner);
    } else if (scanner.take_any("(") != 0) {
      const Value key = Value::string(scanner.take_until(")"));
      scanner.take(1);
      const Value* value = arguments.as_dict().find(key);
      if (value == nullptr) throw TemplateError("no value to format for '{:.80}'", key.as_bytes());
      append_percent_field(out, *value, parse_percent_field(scanner));
    } else {
      if (values.empty()) throw TemplateError("too few values to format");
      append_percent_field(out, values.front(), parse_percent_field(scanner));
      values = values.subspan(1);
    }
  }
  if (!values.empty() && !arguments.is_dict()) throw TemplateError("too many values to format");
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  Text out;
  Scanner scanner(pattern.view());
  std::size_t next = 0;
  while (const char brace = copy_literal(out, pattern, scanner, "{}")) {
    if (scanner.take_any({&brace, 1}) != 0) {
      copy_last_taken(out, pattern, scanner);
      continue;
    }
    const std::string_view contents = scanner.take_until("}");
    if (brace == '}' || scanner.take(1).empty()) throw TemplateError("unmatched brace in a format");
    append_brace_field(out, contents, arguments, next);
  }
  return out;
}

}  // namespace sluice::text::jinja
