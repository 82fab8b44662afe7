#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace sluice::text::jinja {

// json.loads(). Keeps the order of keys, and gives `origin` to every string and key.
// Throws a TemplateError if the text is malformed or nests more than 128 levels.
Value parse_json(std::string_view json, Origin origin);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

// json.dumps()
Text to_json(const Value& value, const JsonStyle& style = {});

}  // namespace sluice::text::jinja
