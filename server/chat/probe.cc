#include "server/chat/probe.h"

#include "server/chat/call_writer.h"
#include "server/chat/strings.h"
#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace jinja = text::jinja;
using jinja::Value;
using Chat = std::vector<Message>;

constexpr std::string_view kTools = R"([{"type": "function", "function": {
  "name": "look_up", "description": "Looks up.", "parameters": {"type": "object",
  "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])";
constexpr std::string_view kBareTools =
    R"([{"type": "function", "function": {"name": "look_up"}}])";
constexpr const char* kArguments = R"({"key": "probe-argument"})";
constexpr const char* kShortId = "abcdefghi";

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char byte) { return has(kSpaces, {&byte, 1}); });
  return text;
}

const ReasoningFormat* find_reasoning_format(std::string_view source) {
  for (const ReasoningFormat& format : reasoning_formats()) {
    if (has(source, format.sign)) return &format;
  }
  return nullptr;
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
    find_tool_list_form();
    find_tool_format(source);
    find_call_limit();
    find_reasoning_form();
    dialect_.reasoning_format = find_reasoning_format(source);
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
    dialect_.shows_calls = try_call_forms([&] {
      const std::string text = render(tool_chat());
      const bool printed_null = has(text, "None") && text != render_with_empty_content();
      return has(text, "probe-argument") && !has(text, "{'key': 'probe") && !printed_null;
    });
    if (!dialect_.shows_calls) return;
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

  void find_tool_list_form() {
    const Chat chat = chat_of({Role::kUser});
    dialect_.shows_tools = has(render(chat), "look_up");
    variables_.set("tools", jinja::parse_json(kBareTools, jinja::Origin::kTemplate));
    dialect_.complete_tools = dialect_.shows_tools && render(chat).empty();
    variables_.set("tools", jinja::parse_json(kTools, jinja::Origin::kTemplate));
  }

  // The format is the one that would write a call as the template does.
  void find_tool_format(std::string_view source) {
    for (const bool exact : {true, false}) {
      for (const ToolFormat& format : tool_formats()) {
        dialect_.numbered_ids = format.numbered;
        if (dialect_.shows_calls ? writes_calls_as(format, exact) : asks_for(format, source)) {
          dialect_.tool_format = &format;
          return;
        }
      }
    }
    dialect_.numbered_ids = false;
  }

  bool writes_calls_as(const ToolFormat& format, bool exact) {
    const Chat chat = tool_chat();
    std::string expected(write_calls(format, chat[1].tool_calls).view());
    expected.resize(expected.size() - format.close.size());  // some forget it after a single call
    const std::string text = render(chat);
    return exact ? has(text, expected) : has(without_spaces(text), without_spaces(expected));
  }

  // A template that renders no calls may still tell the model how to begin one.
  static bool asks_for(const ToolFormat& format, std::string_view source) {
    return format.body == ToolFormat::Body::kEnvelope && !format.bare &&
           has(source, format.triggers().front());
  }

  void find_call_limit() {
    Chat chat = tool_chat();
    chat[1].tool_calls.push_back(
        {.id = "bcdefghij", .name = "look_up", .arguments = R"({"key": "probe-second"})"});
    dialect_.one_call_per_turn = dialect_.shows_calls && !has(render(chat), "probe-second");
  }

  std::string render_with_empty_content() {
    const bool null = std::exchange(dialect_.null_beside_calls, false);
    std::string text = render(tool_chat());
    dialect_.null_beside_calls = null;
    return text;
  }

  // Templates keep reasoning only in the current turn: before a tool call, or in the last message.
  bool shows_reasoning() {
    for (Chat chat : {tool_chat(), chat_of({Role::kUser, Role::kAssistant})}) {
      chat[1].reasoning = "probe-reasoning";
      const std::string text = render(chat);
      // In quotes, it is part of a list that was printed whole.
      if (has(text, chat[1].reasoning) && !has(text, "'probe-reasoning'") &&
          !has(text, R"("probe-reasoning")")) {
        return true;
      }
    }
    return false;
  }

  void find_reasoning_form() {
    for (const std::string_view key : {"reasoning_content", "reasoning", "thinking"}) {
      dialect_.reasoning_key = key;
      if (!shows_reasoning()) continue;
      Chat chat = tool_chat();
      chat[1].parts = {"probe-text"};
      chat[1].reasoning = "probe-reasoning";
      dialect_.text_in_reasoning = render(chat).empty();
      return;
    }
    dialect_.reasoning_key = Dialect().reasoning_key;
    dialect_.reasoning_as_part = true;
    dialect_.reasoning_as_part = shows_reasoning();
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
