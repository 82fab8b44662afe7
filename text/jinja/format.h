// Values as text, in Python's spelling.
#pragma once

#include <string>

#include "text/jinja/value.h"

namespace sluice::text::jinja {

// str(), except that undefined is empty.
void append_str(Text& out, const Value& value);
Value to_str(const Value& value);

void append_repr(Text& out, const Value& value);
std::string float_repr(double value);

// pattern % arguments
Text format_percent(const Text& pattern, const Value& arguments);
// pattern.format(arguments)
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace sluice::text::jinja
