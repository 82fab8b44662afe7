// A model knows only functions. A custom tool becomes a function of one string, a namespace
// becomes a prefix of its tools' names, and what OpenAI would run itself is left out.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "server/json/reader.h"
#include "server/turn/turn.h"

namespace sluice::server::responses {

// A tool as the client knows it.
struct ToolName {
  std::string space;
  std::string name;
  bool is_custom = false;
};

struct Toolbox {
  std::map<std::string, ToolName, std::less<>> by_function;
  std::string served;  // the declarations that were not left out, as a JSON array

  // A name that the model made up is taken for a function's.
  ToolName find(const std::string& function) const;
};

// Reads `tools`, `tool_choice` and the tools that `input` adds.
Toolbox read_tools(const json::Value& body, Turn& turn);

// What the model calls the tool that `holder` names, by "name" and perhaps "namespace".
std::string function_name(const json::Value& holder);

// Between a custom tool's input and its function's arguments. Broken arguments give no input.
std::string custom_arguments(std::string_view input);
std::string custom_input(std::string_view arguments);

}  // namespace sluice::server::responses
