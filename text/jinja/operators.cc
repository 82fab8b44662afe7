#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

void refuse_overflow(bool overflowed) {
  if (overflowed) throw TemplateError("an integer does not fit 64 bits");
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) refuse_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

// Python rounds a quotient down, so that a remainder has the sign of the divisor.
template <class Number>
bool rounded_up(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

std::int64_t integer_arithmetic(Operator op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  switch (op) {
    case Operator::kAdd: refuse_overflow(__builtin_add_overflow(a, b, &result)); return result;
    case Operator::kSubtract: refuse_overflow(__builtin_sub_overflow(a, b, &result)); return result;
    case Operator::kMultiply: refuse_overflow(__builtin_mul_overflow(a, b, &result)); return result;
    case Operator::kPower: return power(a, b);
    default: break;
  }
  refuse_overflow(a == std::numeric_limits<std::int64_t>::min() && b == -1);
  const bool adjust = rounded_up(a % b, b);
  if (op == Operator::kModulo) return (a % b) + (adjust ? b : 0);
  return (a / b) - (adjust ? 1 : 0);
}

double float_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd: return a + b;
    case Operator::kSubtract: return a - b;
    case Operator::kMultiply: return a * b;
    case Operator::kDivide: return a / b;
    case Operator::kPower: return std::pow(a, b);
    default: break;
  }
  double remainder = std::fmod(a, b);
  if (rounded_up(remainder, b)) remainder += b;
  return op == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const bool divides =
      op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  if (divides && !right.truthy()) throw TemplateError("division by zero");
  const bool fractional =
      op == Operator::kDivide || (op == Operator::kPower && right.as_float() < 0);
  if (left.is_integral() && right.is_integral() && !fractional) {
    return Value::integer(integer_arithmetic(op, left.as_int(), right.as_int()));
  }
  return Value::real(float_arithmetic(op, left.as_float(), right.as_float()));
}

Value concatenate(const Value& left, const Value& right) {
  Text text;
  append_str(text, left);
  append_str(text, right);
  return Value::string(std::move(text));
}

Value add_strings(const Value& left, const Value& right) {
  if (!left.is_markup() && !right.is_markup()) return concatenate(left, right);
  Text text;
  for (const Value* part : {&left, &right}) {
    text.append(part->is_markup() ? part->as_text() : escape_html(part->as_text()));
  }
  return Value::markup(std::move(text));
}

Value add_lists(const List& left, const List& right) {
  std::vector<Value> items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::list(std::move(items), left.kind());
}

Value repeat_sequence(const Value& sequence, std::int64_t times) {
  if (sequence.is_string()) return Value::string(repeat(sequence.as_text(), times));
  const List& list = sequence.as_list();
  std::vector<Value> items;
  if (times > 0 && list.size() > 0) {
    require_room(times, list.size() * sizeof(Value));
    for (; times > 0; --times) items.insert(items.end(), list.items().begin(), list.items().end());
  }
  return Value::list(std::move(items), list.kind());
}

Value combine(Operator op, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return arithmetic(op, left, right);
  if (op == Operator::kAdd && left.is_string() && right.is_string()) {
    return add_strings(left, right);
  }
  if (op == Operator::kAdd && left.is_list() && left.type_name() == right.type_name()) {
    return add_lists(left.as_list(), right.as_list());
  }
  if (op == Operator::kMultiply && right.is_integral()) {
    return repeat_sequence(left, right.as_int());
  }
  if (op == Operator::kMultiply && left.is_integral()) return repeat_sequence(right, left.as_int());
  if (op == Operator::kModulo && left.is_string()) {
    return Value::string(format_percent(left.as_text(), right));
  }
  left.require_defined();
  right.require_defined();
  // In the order of Operator.
  static constexpr std::array kSymbols{"+", "-", "*", "/", "//", "%", "**"};
  throw TemplateError("cannot compute {} {} {}", left.type_name(),
                      kSymbols.at(static_cast<std::size_t>(op)), right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) {
    return find_bytes(container.as_bytes(), item.as_bytes()) != std::string_view::npos;
  }
  if (container.is_dict()) return container.as_dict().find(item) != nullptr;
  const Value items = iterate(container);
  return std::ranges::any_of(items.as_list().items(),
                             [&](const Value& other) { return equal(item, other); });
}

Value character(const Text& text, std::size_t offset) {
  return Value::string(text.slice(offset, char_at(text.view(), offset).end));
}

bool is_indexable(const Value& value) {
  return value.is_string() || (value.is_list() && value.as_list().is_indexable());
}

Value element(const Value& sequence, std::int64_t index) {
  const auto size = static_cast<std::int64_t>(length(sequence));
  if (index < -size || index >= size) return {};
  if (index < 0) index += size;
  if (sequence.is_list()) return sequence.as_list().items()[index];
  return character(sequence.as_text(), offset_of_char(sequence.as_bytes(), index));
}

Value bind_method(const Value& object, const Value& name) {
  if (!name.is_string()) return {};
  if (object.is_object()) return object.as_object().attribute(name);
  const Builtin method = find_method(object, name.as_bytes());
  if (method == nullptr) return Value::undefined(name);
  return make_function([=](const Arguments& arguments) { return method(object, arguments); });
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kConcatenate: return concatenate(left, right);
    case Operator::kEqual: return Value::boolean(equal(left, right));
    case Operator::kNotEqual: return Value::boolean(!equal(left, right));
    case Operator::kLess: return Value::boolean(less(left, right));
    case Operator::kLessEqual: return Value::boolean(less(left, right) || equal(left, right));
    case Operator::kGreater: return apply(Operator::kLess, right, left);
    case Operator::kGreaterEqual: return apply(Operator::kLessEqual, right, left);
    case Operator::kIn: return Value::boolean(contains(right, left));
    case Operator::kNotIn: return Value::boolean(!contains(right, left));
    default: return combine(op, left, right);
  }
}

Value negate(const Value& value) {
  if (!value.is_integral()) return Value::real(-value.as_float());
  return Value::integer(integer_arithmetic(Operator::kSubtract, 0, value.as_int()));
}

std::size_t length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return count_chars(value.as_bytes());
  return value.is_dict() ? value.as_dict().size() : value.as_list().size();
}

Value iterate(const Value& value) {
  if (value.is_list()) return value;
  std::vector<Value> items;
  if (value.is_string()) {
    const Text& text = value.as_text();
    for (std::size_t offset = 0; offset < text.size(); offset += items.back().as_text().size()) {
      items.push_back(character(text, offset));
    }
  } else if (value.is_dict()) {
    const Dict& dict = value.as_dict();
    for (std::size_t i = 0; i < dict.size(); ++i) items.push_back(dict.key(i));
  } else if (!value.is_undefined()) {
    value.fail_expecting("something to loop over");
  }
  return Value::list(std::move(items));
}

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  Value method = bind_method(object, name);
  if (!method.is_undefined() || !object.is_dict()) return method;
  const Value* entry = object.as_dict().find(name);
  return entry != nullptr ? *entry : method;
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is_dict()) {
    if (const Value* entry = object.as_dict().find(key)) return *entry;
  } else if (key.is_integral() && is_indexable(object)) {
    return element(object, key.as_int());
  }
  return bind_method(object, key);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(object)) object.fail_expecting("a list or string to slice");
  const auto size = static_cast<std::int64_t>(length(object));
  const std::int64_t stride = std::clamp(step.int_or(1), -size - 1, size + 1);
  if (stride == 0) throw TemplateError("the step of a slice cannot be zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.as_int() + (bound.as_int() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const std::int64_t last = resolve(stop, stride > 0 ? highest : lowest);

  if (object.is_string() && stride == 1) {
    const std::string_view bytes = object.as_bytes();
    return Value::string(
        object.as_text().slice(offset_of_char(bytes, first), offset_of_char(bytes, last)));
  }
  const Value all = iterate(object);
  std::vector<Value> picked;
  for (std::int64_t i = first; stride > 0 ? i < last : i > last; i += stride) {
    picked.push_back(all.as_list().items()[i]);
  }
  if (object.is_list()) return Value::list(std::move(picked), object.as_list().kind());
  return Value::string(join(picked, Text()));
}

}  // namespace sluice::text::jinja
