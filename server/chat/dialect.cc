#include "server/chat/dialect.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "server/chat/call_writer.h"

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
  std::span<const ToolCall> calls;
};

const Message kNoFields;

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

std::vector<Turn> turns_of(const std::vector<Message>& messages) {
  std::vector<Turn> turns;
  turns.reserve(messages.size());
  for (const Message& message : messages) {
    turns.push_back({.role = message.role,
                     .content = joined_parts(message),
                     .source = &message,
                     .calls = message.tool_calls});
  }
  return turns;
}

void add_instructions(std::vector<Turn>& turns, const Text& instructions) {
  if (turns.front().role != Role::kSystem && turns.front().role != Role::kDeveloper) {
    turns.insert(turns.begin(), {.role = Role::kSystem, .source = &kNoFields});
  }
  append_paragraph(turns.front().content, instructions);
}

// In the generic format, results become user text: such a model has seen no other role.
void write_calls_as_text(std::vector<Turn>& turns, const ToolFormat& format) {
  bool called = false;
  for (Turn& turn : turns) {
    if (!turn.calls.empty()) {
      append_paragraph(turn.content, write_calls(format, std::exchange(turn.calls, {})));
      called = true;
    } else if (turn.role == Role::kTool && called && &format == &generic_tool_format()) {
      Text wrapped("<tool_response>\n");
      wrapped.append(turn.content);
      wrapped.append("\n</tool_response>");
      turn = {.role = Role::kTool, .content = std::move(wrapped), .source = nullptr};
    }
  }
}

// Gives each call a turn of its own, followed by its results.
std::vector<Turn> split_calls(std::vector<Turn> turns) {
  std::vector<Turn> split;
  for (auto turn = turns.begin(); turn != turns.end();) {
    const std::span<const ToolCall> calls = turn->calls;
    split.push_back(std::move(*turn++));
    if (calls.size() < 2) continue;
    split.back().calls = calls.first(1);

    std::map<std::string_view, std::size_t> positions;
    for (std::size_t i = 0; i < calls.size(); ++i) positions.emplace(calls[i].id, i);
    if (positions.size() < calls.size()) positions.clear();  // repeated ids say nothing
    std::vector<std::vector<Turn>> results(calls.size());
    for (std::size_t i = 0; turn != turns.end() && turn->role == Role::kTool; ++i, ++turn) {
      const auto named = positions.find(turn->source->tool_call_id);
      const std::size_t owner = named != positions.end() ? named->second : i;
      results[std::min(owner, calls.size() - 1)].push_back(std::move(*turn));
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (i > 0) {
        split.push_back(
            {.role = Role::kAssistant, .source = &kNoFields, .calls = calls.subspan(i, 1)});
      }
      std::ranges::move(results[i], std::back_inserter(split));
    }
  }
  return split;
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
std::vector<Turn> arrange(std::vector<Turn> given, const Dialect& dialect) {
  std::vector<Turn> turns;
  for (Turn& turn : given) {
    const std::optional<Role> role =
        turn.source != nullptr ? role_in_place(turn.role, turns.empty(), dialect) : std::nullopt;
    Turn* last = turns.empty() ? nullptr : &turns.back();
    if (last != nullptr && last->source == nullptr && role == Role::kUser) {
      append_paragraph(last->content, turn.content);
      last->source = turn.source;
    } else if (role) {
      turn.role = *role;
      turns.push_back(std::move(turn));
    } else if (last != nullptr && (turn.role == Role::kTool ? last->role == Role::kUser
                                                            : last->role != Role::kAssistant)) {
      append_paragraph(last->content, turn.content);
    } else {
      turns.push_back({.role = Role::kUser, .content = std::move(turn.content), .source = nullptr});
    }
  }
  return turns;
}

Value object(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return Value::dict(std::move(dict));
}

// Rewrites the ids of one chat, in its order.
class CallIds {
 public:
  explicit CallIds(const Dialect& dialect) : dialect_(dialect) {}

  Value of_call(const ToolCall& call) {
    if (dialect_.numbered_ids) {
      numbered_[call.id] = fmt::format("functions.{}:{}", call.name, count_++);
    }
    return of(call.id);
  }

  Value of(const std::string& id) const {
    constexpr std::size_t kLength = 9;
    if (const auto known = numbered_.find(id); known != numbered_.end()) {
      return Value::string(known->second, Origin::kClient);
    }
    if (!dialect_.nine_character_ids || id.size() == kLength) {
      return Value::string(id, Origin::kClient);
    }
    std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, because prompts must not vary by platform
    for (const char byte : id) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
    return Value::string(fmt::format("{:09x}", (hash ^ (hash >> 36)) & 0xF'FFFF'FFFF));
  }

 private:
  const Dialect& dialect_;
  std::map<std::string, std::string> numbered_;
  std::size_t count_ = 0;
};

Value call_arguments(const std::string& json, Dialect::ToolArguments form) {
  using enum Dialect::ToolArguments;
  Value parsed = parse_arguments(json);
  if (parsed.is_undefined()) {
    return form == kObject ? object({{"arguments", Value::string(json)}}) : Value::string(json);
  }
  if (form == kText) return Value::string(parsed.truthy() ? std::string_view(json) : "{}");
  return parsed;
}

Value tool_calls(std::span<const ToolCall> calls, const Dialect& dialect, CallIds& ids) {
  std::vector<Value> values;
  values.reserve(calls.size());
  for (const ToolCall& call : calls) {
    const Value function =
        object({{"name", Value::string(call.name, Origin::kClient)},
                {"arguments", call_arguments(call.arguments, dialect.tool_arguments)}});
    values.push_back(object(
        {{"id", ids.of_call(call)}, {"type", Value::string("function")}, {"function", function}}));
  }
  return Value::list(std::move(values));
}

Value content_value(Turn& turn, const Text& reasoning, const Dialect& dialect) {
  const bool thinking_parts = dialect.reasoning_as_part && turn.role == Role::kAssistant;
  std::vector<Value> parts;
  if (thinking_parts && !reasoning.empty()) {
    parts.push_back(
        object({{"type", Value::string("thinking")}, {"thinking", Value::string(reasoning)}}));
  } else if (turn.content.empty() && !turn.calls.empty() && dialect.null_beside_calls) {
    return Value::none();
  }
  Value text = Value::string(std::move(turn.content));
  if (!dialect.content_as_parts && !thinking_parts) return text;
  parts.push_back(object({{"type", Value::string("text")}, {"text", text}}));
  return Value::list(std::move(parts));
}

Value message_value(Turn turn, const Dialect& dialect, CallIds& ids) {
  const Message& source = turn.source != nullptr ? *turn.source : kNoFields;
  Text reasoning(source.reasoning);
  if (dialect.text_in_reasoning && !reasoning.empty() && !turn.calls.empty()) {
    append_paragraph(reasoning, turn.content);
    turn.content = {};
  }
  Dict message;
  message.set("role", Value::string(role_name(turn.role)));
  message.set("content", content_value(turn, reasoning, dialect));
  if (!source.name.empty()) message.set("name", Value::string(source.name, Origin::kClient));
  if (!reasoning.empty()) message.set(dialect.reasoning_key, Value::string(std::move(reasoning)));
  if (!turn.calls.empty()) message.set("tool_calls", tool_calls(turn.calls, dialect, ids));
  if (turn.role == Role::kTool) message.set("tool_call_id", ids.of(source.tool_call_id));
  return Value::dict(std::move(message));
}

// A copy of `dict`, with `fallback` under `key` if that is absent or null.
Value with_default(const Value& dict, std::string_view key, const Value& fallback) {
  Dict copy = dict.as_dict();
  const Value* given = copy.find(Value::string(key));
  if (given == nullptr || given->is_none()) copy.set(key, fallback);
  return Value::dict(std::move(copy));
}

}  // namespace

Value normalize(const std::vector<Message>& messages, const Dialect& dialect,
                const Additions& additions) {
  if (messages.empty()) return Value::list({});
  std::vector<Turn> turns = turns_of(messages);
  if (!additions.instructions.empty()) add_instructions(turns, additions.instructions);
  if (additions.calls != nullptr) {
    write_calls_as_text(turns, *additions.calls);
  } else if (dialect.one_call_per_turn) {
    turns = split_calls(std::move(turns));
  }
  turns = arrange(std::move(turns), dialect);
  turns.back().content.append(additions.suffix);

  CallIds ids(dialect);
  std::vector<Value> values;
  values.reserve(turns.size());
  for (Turn& turn : turns) values.push_back(message_value(std::move(turn), dialect, ids));
  return Value::list(std::move(values));
}

Value normalize_tools(const Value& tools, const Dialect& dialect) {
  if (!dialect.complete_tools) return tools;
  const Value no_parameters =
      object({{"type", Value::string("object")}, {"properties", Value::dict({})}});
  std::vector<Value> completed;
  for (const Value& tool : tools.as_list().items()) {
    Value function = *tool.as_dict().find(Value::string("function"));
    function = with_default(function, "description", Value::string(""));
    function = with_default(function, "parameters", no_parameters);
    completed.push_back(object({{"type", Value::string("function")}, {"function", function}}));
  }
  return Value::list(std::move(completed));
}

}  // namespace sluice::server
