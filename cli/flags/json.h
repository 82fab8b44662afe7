// The values of flags that take a JSON object. They are kept as text, in the user's order of keys.
#pragma once

#include <string>
#include <string_view>

namespace sluice::cli {

// Without white space. Throws an Error of the form "must be X".
std::string parse_json_object(std::string_view text);

std::string json_string(std::string_view text);

// The text itself if it is JSON, and otherwise as a string.
std::string json_or_string(std::string_view text);

// `object` with the JSON `value` at a path such as "rope_parameters.factor".
std::string with_member(std::string_view object, std::string_view path, std::string_view value);

}  // namespace sluice::cli
