// What Jinja calls tests: the names that follow `is`.
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"

namespace sluice::text::jinja {
namespace {

using Kind = Value::Kind;

template <bool (*kPredicate)(const Value&)>
Value unary(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(kPredicate(self));
}

template <Operator kOperator>
Value binary(const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.bind("other");
  return apply(kOperator, self, other);
}

template <Kind kKind>
bool is_kind(const Value& value) {
  return value.kind() == kKind;
}

template <bool kValue>
bool is_boolean(const Value& value) {
  return value.same_as(Value::boolean(kValue));
}

template <int kRemainder>
bool has_parity(const Value& value) {
  return equal(apply(Operator::kModulo, value, Value::integer(2)), Value::integer(kRemainder));
}

bool is_defined(const Value& value) { return !value.is_undefined(); }

bool is_number(const Value& value) { return value.is_number(); }

bool is_integer(const Value& value) { return is_kind<Kind::kInt>(value) || value.is_big_integer(); }

bool is_float(const Value& value) { return is_kind<Kind::kFloat>(value) && !is_integer(value); }

bool is_escaped(const Value& value) { return value.is_markup(); }

// Jinja's Undefined has the methods of an empty, callable sequence.
bool is_iterable(const Value& value) {
  return value.is_undefined() || value.is_string() || value.is_list() || value.is_dict();
}

bool is_sequence(const Value& value) {
  return value.is_list() ? value.as_list().is_indexable() : is_iterable(value);
}

bool is_callable(const Value& value) {
  return value.is_undefined() || (value.is_object() && value.as_object().is_callable());
}

bool names_filter(const Value& value) { return find_filter(value.as_bytes()) != nullptr; }

bool names_test(const Value& value) { return find_test(value.as_bytes()) != nullptr; }

Value lower(const Value& self, const Arguments& arguments) {
  return find_string_method("islower")(to_str(self), arguments);
}

Value upper(const Value& self, const Arguments& arguments) {
  return find_string_method("isupper")(to_str(self), arguments);
}

Value divisible_by(const Value& self, const Arguments& arguments) {
  const auto [divisor] = arguments.bind("num");
  return Value::boolean(!apply(Operator::kModulo, self, divisor).truthy());
}

Value same_as(const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.bind("other");
  return Value::boolean(self.same_as(other));
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const BuiltinTable kTests{
      {"!=", binary<Operator::kNotEqual>},
      {"<", binary<Operator::kLess>},
      {"<=", binary<Operator::kLessEqual>},
      {"==", binary<Operator::kEqual>},
      {">", binary<Operator::kGreater>},
      {">=", binary<Operator::kGreaterEqual>},
      {"boolean", unary<is_kind<Kind::kBool>>},
      {"callable", unary<is_callable>},
      {"defined", unary<is_defined>},
      {"divisibleby", divisible_by},
      {"eq", binary<Operator::kEqual>},
      {"equalto", binary<Operator::kEqual>},
      {"escaped", unary<is_escaped>},
      {"even", unary<has_parity<0>>},
      {"false", unary<is_boolean<false>>},
      {"filter", unary<names_filter>},
      {"float", unary<is_float>},
      {"ge", binary<Operator::kGreaterEqual>},
      {"greaterthan", binary<Operator::kGreater>},
      {"gt", binary<Operator::kGreater>},
      {"in", binary<Operator::kIn>},
      {"integer", unary<is_integer>},
      {"iterable", unary<is_iterable>},
      {"le", binary<Operator::kLessEqual>},
      {"lessthan", binary<Operator::kLess>},
      {"lower", lower},
      {"lt", binary<Operator::kLess>},
      {"mapping", unary<is_kind<Kind::kDict>>},
      {"ne", binary<Operator::kNotEqual>},
      {"none", unary<is_kind<Kind::kNone>>},
      {"number", unary<is_number>},
      {"odd", unary<has_parity<1>>},
      {"sameas", same_as},
      {"sequence", unary<is_sequence>},
      {"string", unary<is_kind<Kind::kString>>},
      {"test", unary<names_test>},
      {"true", unary<is_boolean<true>>},
      {"undefined", unary<is_kind<Kind::kUndefined>>},
      {"upper", upper},
  };
  return find_in(kTests, name);
}

}  // namespace sluice::text::jinja
