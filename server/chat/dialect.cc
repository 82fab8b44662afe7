#include "server/chat/dialect.h"

#include <optional>

#include "text/jinja/error.h"
#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace jinja = text::jinja;
using jinja::Dict;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

// One or more of the client's messages, as one of the template's.
struct Turn {
  Role role;
  Text content;
  const Message* source;  // for all but the content; null if this stands in for another role
};

Text joined_parts(const Message& message) {
  const Origin origin = message.role == Role::kAssistant ? Origin::kTemplate : Origin::kClient;
  Text content;
  for (const std::string& part : message.parts) {
    if (&part != message.parts.data()) content.append("\n", origin);
    content.append(part, origin);
  }
  return content;
}

void append_paragraph(Text& content, const Text& paragraph) {
  if (!content.empty() && !paragraph.empty()) content.append("\n\n");
  content.append(paragraph);
}

// The role under which the template renders a message where it stands, if there is one.
std::optional<Role> role_in_place(Role role, bool first, const Dialect& dialect) {
  if (role == Role::kTool && !dialect.tool_results) return std::nullopt;
  if (role == Role::kDeveloper && !(first ? dialect.first_developer : dialect.later_developer)) {
    role = Role::kSystem;
  }
  if (role == Role::kSystem && !(first ? dialect.first_system : dialect.later_system)) {
    return std::nullopt;
  }
  return role;
}

// A message with no role of its own joins the turn before it or, if that is the assistant's, opens
// a user turn. Text never moves further than that, so a longer chat keeps a shorter one's prefix.
std::vector<Turn> arrange(const std::vector<Message>& messages, const Dialect& dialect) {
  std::vector<Turn> turns;
  for (const Message& message : messages) {
    Text content = joined_parts(message);
    const std::optional<Role> role = role_in_place(message.role, turns.empty(), dialect);
    Turn* last = turns.empty() ? nullptr : &turns.back();
    if (last != nullptr && last->source == nullptr && role == Role::kUser) {
      append_paragraph(last->content, content);
      last->source = &message;
    } else if (role) {
      turns.push_back({.role = *role, .content = std::move(content), .source = &message});
    } else if (last != nullptr && (message.role == Role::kTool ? last->role == Role::kUser
                                                               : last->role != Role::kAssistant)) {
      append_paragraph(last->content, content);
    } else {
      turns.push_back({.role = Role::kUser, .content = std::move(content), .source = nullptr});
    }
  }
  return turns;
}

Value object(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return Value::dict(std::move(dict));
}

Value call_id(const std::string& id, const Dialect& dialect) {
  constexpr std::size_t kLength = 9;
  if (!dialect.nine_character_ids || id.size() == kLength) {
    return Value::string(id, Origin::kClient);
  }
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, because prompts must not vary by platform
  for (const char byte : id) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return Value::string(fmt::format("{:09x}", (hash ^ (hash >> 36)) & 0xF'FFFF'FFFF));
}

// Undefined unless the text is an object, or stands for an empty one.
Value parse_arguments(const std::string& json) {
  if (json.find_first_not_of(" \t\r\n") == std::string::npos) return Value::dict({});
  try {
    Value parsed = jinja::parse_json(json, Origin::kTemplate);
    if (parsed.is_none()) return Value::dict({});
    if (parsed.is_dict()) return parsed;
  } catch (const jinja::TemplateError&) {
    // Models write broken JSON, and clients replay it as history.
  }
  return {};
}

Value call_arguments(const std::string& json, Dialect::ToolArguments form) {
  using enum Dialect::ToolArguments;
  Value parsed = parse_arguments(json);
  if (parsed.is_undefined()) {
    return form == kObject ? object({{"arguments", Value::string(json)}}) : Value::string(json);
  }
  if (form == kText) return Value::string(parsed.truthy() ? std::string_view(json) : "{}");
  return parsed;
}

Value tool_calls(const std::vector<ToolCall>& calls, const Dialect& dialect) {
  std::vector<Value> values;
  values.reserve(calls.size());
  for (const ToolCall& call : calls) {
    const Value function =
        object({{"name", Value::string(call.name, Origin::kClient)},
                {"arguments", call_arguments(call.arguments, dialect.tool_arguments)}});
    values.push_back(object({{"id", call_id(call.id, dialect)},
                             {"type", Value::string("function")},
                             {"function", function}}));
  }
  return Value::list(std::move(values));
}

Value content_value(Text content, bool beside_calls, const Dialect& dialect) {
  if (content.empty() && beside_calls && dialect.null_beside_calls) return Value::none();
  Value text = Value::string(std::move(content));
  if (!dialect.content_as_parts) return text;
  return Value::list({object({{"type", Value::string("text")}, {"text", text}})});
}

Value message_value(Turn turn, const Dialect& dialect) {
  static const Message kNoFields;
  const Message& source = turn.source != nullptr ? *turn.source : kNoFields;
  Dict message;
  message.set("role", Value::string(role_name(turn.role)));
  message.set("content",
              content_value(std::move(turn.content), !source.tool_calls.empty(), dialect));
  if (!source.name.empty()) message.set("name", Value::string(source.name, Origin::kClient));
  if (!source.reasoning.empty()) {
    message.set(dialect.reasoning_key, Value::string(source.reasoning));
  }
  if (!source.tool_calls.empty()) message.set("tool_calls", tool_calls(source.tool_calls, dialect));
  if (turn.role == Role::kTool) message.set("tool_call_id", call_id(source.tool_call_id, dialect));
  return Value::dict(std::move(message));
}

}  // namespace

Value normalize(const std::vector<Message>& messages, const Dialect& dialect,
                std::string_view suffix) {
  std::vector<Turn> turns = arrange(messages, dialect);
  if (!turns.empty()) turns.back().content.append(suffix);
  std::vector<Value> values;
  values.reserve(turns.size());
  for (Turn& turn : turns) values.push_back(message_value(std::move(turn), dialect));
  return Value::list(std::move(values));
}

}  // namespace sluice::server
