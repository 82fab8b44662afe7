#include "server/responses/tools.h"

#include <optional>
#include <set>
#include <utility>

#include "server/excerpt.h"
#include "server/json/writer.h"

namespace sluice::server::responses {
namespace {

bool is_callable(std::string_view type) { return type == "function" || type == "custom"; }

std::string qualified(std::string space, std::string_view name) {
  if (!space.empty() && !space.ends_with("__")) space += "__";
  return space.append(name);
}

// A regex is enforced. A Lark grammar is only shown to the model.
Function parse_custom_tool(const json::Value& tool) {
  const json::Value format = tool["format"];
  const bool has_grammar = format && format["type"].as<std::string>() == "grammar";
  Function function{.name = tool["name"].as<std::string>(), .strict = true};
  tool["description"].read(function.description);
  function.parameters = json::write_object([&](json::Writer& out) {
    out.field("type", "object");
    {
      const auto properties = out.object("properties");
      const auto input = out.object("input");
      out.field("type", "string");
      if (has_grammar) {
        const auto syntax = format["syntax"].as<std::string>();
        const auto definition = format["definition"].as<std::string>();
        if (syntax == "regex") {
          out.field("pattern", fmt::format("^(?:{})$", definition));
        } else {
          out.field("description", fmt::format("Text in this {} grammar:\n{}", syntax, definition));
        }
      }
    }
    out.key("required").raw(R"(["input"])");
    out.field("additionalProperties", false);
  });
  return function;
}

// In a reply, a function has both of these fields.
void write_declaration(json::Writer& out, const json::Value& tool, bool is_function) {
  const auto object = out.object();
  for (const auto& [key, value] : tool.members()) {
    if (value) out.key(key).raw(value.dump());
  }
  for (const char* key : {"parameters", "strict"}) {
    if (is_function && !tool[key]) out.field(key, nullptr);
  }
}

class ToolReader {
 public:
  explicit ToolReader(Turn& turn) : turn_(turn) {}

  // Comes first, since it may narrow the tools.
  void read_choice(const json::Value& field) {
    ToolChoice& choice = turn_.conversation.tool_choice;
    if (!field.is_object()) {
      choice.mode = parse_mode(field);
      return;
    }
    const auto type = field["type"].as<std::string>();
    if (is_callable(type)) {
      choice = {.mode = ToolChoice::Mode::kNamed, .name = function_name(field)};
      return;
    }
    if (type != "allowed_tools") refuse_kind(field, "name a function or a custom tool");
    choice.mode = parse_mode(field["mode"]);
    allowed_.emplace();
    const json::Value tools = field["tools"];
    for (std::size_t i = 0; i < tools.size(); ++i) {
      if (tools.item(i)["name"]) allowed_->insert(function_name(tools.item(i)));
    }
  }

  void read_list(const json::Value& tools, json::Writer& served) {
    for (std::size_t i = 0; i < tools.size(); ++i) {
      const json::Value tool = tools.item(i);
      const auto type = tool["type"].as<std::string>();
      if (type == "namespace") {
        read_namespace(tool);
      } else if (is_callable(type)) {
        read_tool(tool, "", "");
      } else {
        continue;
      }
      write_declaration(served, tool, type == "function");
    }
  }

  Toolbox toolbox;

 private:
  static ToolChoice::Mode parse_mode(const json::Value& field) {
    const std::string word = field.optional<std::string>().value_or("auto");
    if (word == "auto") return ToolChoice::Mode::kAuto;
    if (word == "none") return ToolChoice::Mode::kNone;
    if (word == "required") return ToolChoice::Mode::kRequired;
    field.refuse(fmt::format("must be none, auto or required, not \"{}\"", excerpt(word)));
  }

  // Its description is said once, with its first tool.
  void read_namespace(const json::Value& space) {
    const auto name = space["name"].as<std::string>();
    // It is repeated for every tool.
    if (name.size() > kMaxNamespaceBytes) {
      space["name"].refuse(fmt::format("may have at most {} bytes", kMaxNamespaceBytes));
    }
    std::string preface = space["description"].optional<std::string>().value_or("");
    const json::Value tools = space["tools"];
    for (std::size_t i = 0; i < tools.size(); ++i) {
      read_tool(tools.item(i), name, std::exchange(preface, ""));
    }
  }

  void read_tool(const json::Value& tool, const std::string& space, const std::string& preface) {
    const auto type = tool["type"].as<std::string>();
    if (!is_callable(type)) refuse_kind(tool, "a namespace holds functions and custom tools");
    const bool is_custom = type == "custom";
    Function function = is_custom ? parse_custom_tool(tool) : parse_function(tool, "parameters");
    ToolName known{.space = space, .name = function.name, .is_custom = is_custom};
    function.name = qualified(space, function.name);
    if (allowed_ && !allowed_->contains(function.name) && !allowed_->contains(space)) return;
    if (!preface.empty()) function.description.insert(0, preface + "\n\n");
    if (!toolbox.by_function.emplace(function.name, std::move(known)).second) {
      tool["name"].refuse(
          fmt::format("gives a second tool the name \"{}\"", excerpt(function.name)));
    }
    turn_.offer(std::move(function), tool, is_custom ? "format" : "parameters");
  }

  static constexpr std::size_t kMaxNamespaceBytes = 128;

  Turn& turn_;
  std::optional<std::set<std::string>> allowed_;  // functions, and whole namespaces
};

}  // namespace

ToolName Toolbox::find(const std::string& function) const {
  const auto found = by_function.find(function);
  return found == by_function.end() ? ToolName{.name = function} : found->second;
}

Toolbox read_tools(const json::Value& body, Turn& turn) {
  ToolReader reader(turn);
  reader.read_choice(body["tool_choice"]);
  body["parallel_tool_calls"].read(turn.conversation.tool_choice.parallel);
  {
    json::Writer served(reader.toolbox.served);
    const auto list = served.array();
    reader.read_list(body["tools"], served);
    const json::Value input = body["input"];
    for (std::size_t i = 0; input.is_array() && i < input.size(); ++i) {
      const json::Value item = input.item(i);
      if (item["type"].optional<std::string>() == "additional_tools") {
        reader.read_list(item["tools"], served);
      }
    }
  }
  return std::move(reader.toolbox);
}

std::string function_name(const json::Value& holder) {
  return qualified(holder["namespace"].optional<std::string>().value_or(""),
                   holder["name"].as<std::string>());
}

std::string custom_arguments(std::string_view input) {
  return json::write_object([&](json::Writer& out) { out.field("input", input); });
}

std::string custom_input(std::string_view arguments) {
  try {
    return json::Document(arguments).root()["input"].as<std::string>();
  } catch (const RequestError&) {
    return "";
  }
}

}  // namespace sluice::server::responses
