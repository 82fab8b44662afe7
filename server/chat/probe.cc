#include "server/chat/probe.h"

#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace jinja = text::jinja;
using jinja::Value;
using Chat = std::vector<Message>;

constexpr std::string_view kTools = R"([{"type": "function", "function": {
  "name": "look_up", "description": "Looks up.", "parameters": {"type": "object",
  "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])";
constexpr const char* kArguments = R"({"key": "probe-argument"})";
constexpr const char* kShortId = "abcdefghi";

bool has(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

// Each message says a word that no other does.
Chat chat_of(std::initializer_list<Role> roles) {
  Chat chat;
  for (const Role role : roles) {
    chat.push_back({.role = role, .parts = {fmt::format("probe-message-{}", chat.size())}});
  }
  return chat;
}

Chat tool_chat(const char* arguments = kArguments, const char* id = kShortId) {
  Chat chat = chat_of({Role::kUser, Role::kAssistant, Role::kTool});
  chat[1].parts.clear();
  chat[1].tool_calls = {{.id = id, .name = "look_up", .arguments = arguments}};
  chat[2].tool_call_id = id;
  return chat;
}

// Each step starts from a dialect that changes nothing which the step looks at.
class Prober {
 public:
  Prober(const jinja::Template& chat_template, const jinja::Dict& variables)
      : template_(chat_template), variables_(variables) {}

  Dialect run(std::string_view source) {
    if (!find_content_form()) return {};
    // Many templates print any role, but their models never saw this one.
    find_instruction_roles(has(source, "'developer'") || has(source, "\"developer\""));
    variables_.set("tools", jinja::parse_json(kTools, jinja::Origin::kTemplate));
    find_tool_results();
    find_tool_call_form();
    find_reasoning_key();
    return dialect_;
  }

 private:
  // Empty if the template fails.
  std::string render(const Chat& chat) {
    variables_.set("messages", normalize(chat, dialect_));
    variables_.set("add_generation_prompt", Value::boolean(chat.back().role != Role::kAssistant));
    try {
      return std::string(template_.render(variables_, {.steps = 1'000'000}).view());
    } catch (const Error&) {
      return {};
    }
  }

  bool shows_message(const Chat& chat, std::size_t index) {
    return has(render(chat), chat[index].parts.front());
  }

  bool shows_all_in_order(const Chat& chat) {
    const std::string text = render(chat);
    std::size_t position = 0;
    for (const Message& message : chat) position = text.find(message.parts.front(), position);
    return position != std::string::npos;
  }

  // False if not even one user message shows, so that nothing can be learned.
  bool find_content_form() {
    for (const bool with_tools : {false, true}) {
      if (with_tools) variables_.set("tools", jinja::parse_json(kTools, jinja::Origin::kTemplate));
      for (const bool as_parts : {false, true}) {
        dialect_.content_as_parts = as_parts;
        if (shows_message(chat_of({Role::kUser}), 0)) return true;
      }
    }
    return false;
  }

  void find_instruction_roles(bool names_developer) {
    const auto in_place = [&](Role role) {
      return shows_all_in_order(
          chat_of({Role::kSystem, role, Role::kUser, Role::kAssistant, role, Role::kUser, role}));
    };
    const auto first = [&](Role role) { return shows_message(chat_of({role, Role::kUser}), 0); };
    dialect_.later_developer = names_developer && in_place(Role::kDeveloper);
    dialect_.later_system = in_place(Role::kSystem);
    dialect_.first_developer = names_developer && first(Role::kDeveloper);
    dialect_.first_system = first(Role::kSystem);
  }

  // Leaves the dialect at the first form of tool call that `works`, or else at the default.
  template <class Works>
  bool try_call_forms(const Works& works) {
    using enum Dialect::ToolArguments;
    for (const auto arguments : {kObject, kText}) {
      for (const bool null : {true, false}) {
        dialect_.tool_arguments = arguments;
        dialect_.null_beside_calls = null;
        if (works()) return true;
      }
    }
    dialect_.tool_arguments = kObject;
    return false;
  }

  void find_tool_results() {
    dialect_.tool_results = try_call_forms([&] { return shows_message(tool_chat(), 2); });
  }

  void find_tool_call_form() {
    const bool shows_calls = try_call_forms([&] {
      const std::string text = render(tool_chat());
      const bool printed_null = has(text, "None") && text != render_with_empty_content();
      return has(text, "probe-argument") && !has(text, "{'key': 'probe") && !printed_null;
    });
    if (!shows_calls) return;
    // An empty string is the safer of the two wherever they come to the same.
    if (render(tool_chat()) == render_with_empty_content()) dialect_.null_beside_calls = false;
    dialect_.nine_character_ids = render(tool_chat(kArguments, "call_0123456789")).empty();
    if (dialect_.tool_arguments == Dialect::ToolArguments::kObject) {
      dialect_.tool_arguments = Dialect::ToolArguments::kObjectOrText;
      if (!has(render(tool_chat("{probe-broken")), "{probe-broken")) {
        dialect_.tool_arguments = Dialect::ToolArguments::kObject;
      }
    }
  }

  std::string render_with_empty_content() {
    const bool null = std::exchange(dialect_.null_beside_calls, false);
    std::string text = render(tool_chat());
    dialect_.null_beside_calls = null;
    return text;
  }

  // Templates keep reasoning only in the current turn: before a tool call, or in the last message.
  void find_reasoning_key() {
    std::array chats{tool_chat(), chat_of({Role::kUser, Role::kAssistant})};
    for (const std::string_view key : {"reasoning_content", "reasoning", "thinking"}) {
      dialect_.reasoning_key = key;
      for (Chat& chat : chats) {
        chat[1].reasoning = "probe-reasoning";
        if (has(render(chat), chat[1].reasoning)) return;
      }
    }
    dialect_.reasoning_key = Dialect().reasoning_key;
  }

  const jinja::Template& template_;
  jinja::Dict variables_;
  Dialect dialect_;
};

}  // namespace

Dialect probe_dialect(const jinja::Template& chat_template, std::string_view source,
                      const jinja::Dict& variables) {
  return Prober(chat_template, variables).run(source);
}

}  // namespace sluice::server
