#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice::text::grammar {

// For a `format` that JSON Schema defines, a pattern of its usual values, all of which are valid.
// It is empty for a format that cannot be enforced. Any other name is only an annotation.
std::optional<std::string> format_pattern(std::string_view name);

}  // namespace sluice::text::grammar
