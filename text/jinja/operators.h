// Python's operators, and the look-ups of Jinja's sandbox.
#pragma once

#include <cstddef>
#include <cstdint>

#include "text/jinja/value.h"

namespace sluice::text::jinja {

enum class Operator : std::uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

// Integers are 64 bits wide; overflow is a TemplateError.
Value apply(Operator op, const Value& left, const Value& right);
Value negate(const Value& value);

std::size_t length(const Value& value);
// A list of what a loop over `value` visits: its items, keys or characters. Undefined is empty.
Value iterate(const Value& value);

// object.name prefers a method to an entry, and object[key] an entry to a method.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace sluice::text::jinja
