#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/chat/conversation.h"
#include "text/jinja/value.h"

namespace sluice::server {

// A set of JSON's types.
using JsonTypes = std::uint8_t;
inline constexpr JsonTypes kStringType = 1;
inline constexpr JsonTypes kAnyType = 127;
JsonTypes type_of(const text::jinja::Value& value);

// Whether every format can spell this name.
bool is_tool_name(std::string_view name);

struct Tool {
  std::string name;
  text::jinja::Value parameters;  // a JSON Schema, or undefined
  bool strict = false;

  // What the schema says of one argument, for the formats that write 1 and "1" alike.
  JsonTypes argument_types(std::string_view key) const;
};

// A request's tools. Immutable.
class ToolSet {
 public:
  // `tools` is a list in OpenAI's chat form. Throws a RequestError if it is not.
  explicit ToolSet(const text::jinja::Value& tools);

  const std::vector<Tool>& all() const { return tools_; }
  const Tool* find(std::string_view name) const;

 private:
  std::vector<Tool> tools_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

// Throws a RequestError if the choice asks for a tool that is not there. `tools` may be null.
void check_tool_choice(const ToolChoice& choice, const ToolSet* tools);

}  // namespace sluice::server
