#include "server/anthropic/request.h"

#include <algorithm>
#include <array>
#include <utility>

#include "server/excerpt.h"
#include "server/openai/requests.h"

namespace sluice::server::anthropic {
namespace {

// Starts a line that Claude Code puts first in `system`, for Anthropic's billing. It tells the
// model nothing, and when it changes between turns no prefix is ever reused.
constexpr std::string_view kAttribution = "x-anthropic-billing-header:";

// Tools that Anthropic's servers would run, by how their types and their results' types start.
constexpr auto kHostedTools = std::to_array<std::string_view>(
    {"advisor", "bash_code_execution", "code_execution", "server_tool_use",
     "text_editor_code_execution", "tool_search", "web_fetch", "web_search"});

bool is_hosted(std::string_view type) {
  return std::ranges::any_of(kHostedTools, [&](auto start) { return type.starts_with(start); });
}

std::string type_of(const json::Value& holder) { return holder["type"].as<std::string>(); }

std::string text_of(const json::Value& block) {
  const std::string type = type_of(block);
  if (type == "text") return block["text"].as<std::string>();
  if (type == "tool_reference") return block["tool_name"].as<std::string>();
  if (type != "document" || type_of(block["source"]) != "text")
    refuse_kind(block, "send text only");
  std::string text;
  for (const char* heading : {"title", "context"}) {
    if (block[heading]) text += block[heading].as<std::string>() + '\n';
  }
  return text + block["source"]["data"].as<std::string>();
}

std::vector<std::string> parse_text(const json::Value& content) {
  if (content.is_string()) return {content.as<std::string>()};
  if (!content.is_array()) content.refuse_type("a string or an array of blocks");
  std::vector<std::string> parts;
  parts.reserve(content.size());
  for (std::size_t i = 0; i < content.size(); ++i) parts.push_back(text_of(content.item(i)));
  return parts;
}

void read_system(const json::Value& content, Turn& turn) {
  std::vector<std::string> parts = parse_text(content);
  for (std::string& part : parts) {
    if (part.starts_with(kAttribution))
      part.erase(0, part.find_first_not_of('\n', part.find('\n')));
  }
  std::erase(parts, "");
  if (parts.empty()) return;
  turn.conversation.messages.push_back({.role = Role::kSystem, .parts = std::move(parts)});
}

Message parse_tool_result(const json::Value& block) {
  Message result{.role = Role::kTool, .tool_call_id = block["tool_use_id"].as<std::string>()};
  if (block["content"]) result.parts = parse_text(block["content"]);
  // No template has a place for the flag.
  if (block["is_error"].optional<bool>().value_or(false)) {
    result.parts.insert(result.parts.begin(), "Error:");
  }
  return result;
}

// Results become messages of their own, which templates want straight after the calls.
void read_user(const json::Value& content, Turn& turn) {
  std::vector<Message>& messages = turn.conversation.messages;
  if (!content.is_array() || content.size() == 0) {
    messages.push_back({.role = Role::kUser, .parts = parse_text(content)});
    return;
  }
  Message user{.role = Role::kUser};
  for (std::size_t i = 0; i < content.size(); ++i) {
    const json::Value block = content.item(i);
    if (type_of(block) == "tool_result") {
      messages.push_back(parse_tool_result(block));
    } else {
      user.parts.push_back(text_of(block));
    }
  }
  if (!user.parts.empty()) messages.push_back(std::move(user));
}

void read_assistant(const json::Value& content, Message& message) {
  if (!content.is_array()) {
    message.parts.push_back(parse_text(content).front());
    return;
  }
  for (std::size_t i = 0; i < content.size(); ++i) {
    const json::Value block = content.item(i);
    const std::string type = type_of(block);
    if (type == "tool_use") {
      message.tool_calls.push_back({.id = block["id"].as<std::string>(),
                                    .name = block["name"].as<std::string>(),
                                    .arguments = block["input"].dump()});
    } else if (type == "thinking") {
      message.reasoning += block["thinking"].as<std::string>();
    } else if (type != "redacted_thinking" && !is_hosted(type)) {
      message.parts.push_back(text_of(block));
    }
  }
}

void read_messages(const json::Value& messages, Turn& turn) {
  check_message_list(messages, "an array of messages");
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const json::Value message = messages.item(i);
    const auto role = message["role"].as<std::string>();
    if (role == "user") {
      read_user(message["content"], turn);
    } else if (role == "assistant") {
      read_assistant(message["content"], turn.assistant_message());
    } else if (role == "system") {
      read_system(message["content"], turn);
    } else {
      message["role"].refuse(
          fmt::format("must be user, assistant or system, not \"{}\"", excerpt(role)));
    }
  }
}

// A final assistant message is the start of the answer.
void read_prefill(const json::Value& messages, Conversation& conversation) {
  if (conversation.messages.empty()) messages.refuse("must have some content");
  const Message& last = conversation.messages.back();
  if (last.role != Role::kAssistant || !last.tool_calls.empty()) return;
  if (std::ranges::count(last.parts, "") == std::ssize(last.parts) &&
      conversation.messages.size() > 1) {
    conversation.messages.pop_back();
    return;
  }
  conversation.continue_final_message = true;
  conversation.add_generation_prompt = false;
}

void read_tools(const json::Value& tools, Turn& turn) {
  for (std::size_t i = 0; i < tools.size(); ++i) {
    const json::Value tool = tools.item(i);
    const std::string type = tool["type"].optional<std::string>().value_or("custom");
    if (type == "custom") {
      turn.offer(parse_function(tool, "input_schema"), tool, "input_schema");
    } else if (!is_hosted(type)) {
      refuse_kind(tool, "declare the tool with a name and an input_schema");
    }
  }
}

ToolChoice parse_tool_choice(const json::Value& field) {
  ToolChoice choice;
  if (!field) return choice;
  const std::string type = type_of(field);
  if (type == "any") {
    choice.mode = ToolChoice::Mode::kRequired;
  } else if (type == "none") {
    choice.mode = ToolChoice::Mode::kNone;
  } else if (type == "tool") {
    choice = {.mode = ToolChoice::Mode::kNamed, .name = field["name"].as<std::string>()};
  } else if (type != "auto") {
    refuse_kind(field, "use auto, any, tool or none");
  }
  choice.parallel = !field["disable_parallel_tool_use"].optional<bool>().value_or(false);
  return choice;
}

// A client that has not asked for thinking expects the first block to be the answer.
void read_thinking(const json::Value& body, Turn& turn) {
  const json::Value thinking = body["thinking"];
  const bool wanted = thinking && type_of(thinking) != "disabled";
  turn.conversation.thinking = wanted;
  GenerationOptions& options = turn.request.options;
  if (!body["include_reasoning"]) {
    options.include_reasoning = wanted && thinking["display"].optional<std::string>() != "omitted";
  }
  body["output_config"]["effort"].read(turn.conversation.reasoning_effort);
  if (!thinking["budget_tokens"]) return;
  thinking["budget_tokens"].read(options.thinking_token_budget);
  turn.rename("thinking_token_budget", "thinking.budget_tokens");
}

void read_format(const json::Value& field, GenerationOptions& options) {
  if (!field) return;
  if (type_of(field) != "json_schema") refuse_kind(field, "use json_schema");
  OutputFormat format = openai::parse_json_schema_format(field);
  format.strict = true;  // the protocol has no other kind
  openai::set_format(options, std::move(format));
}

}  // namespace

Turn parse_request(const json::Value& body) {
  Turn turn(body);
  openai::refuse_if_used(body["mcp_servers"]);
  if (body["system"]) read_system(body["system"], turn);
  read_messages(body["messages"], turn);
  read_prefill(body["messages"], turn.conversation);
  read_tools(body["tools"], turn);
  turn.conversation.tool_choice = parse_tool_choice(body["tool_choice"]);
  read_thinking(body, turn);

  GenerationOptions& options = turn.request.options;
  read_format(body["output_config"]["format"], options);
  read_format(body["output_format"], options);  // its name while in beta
  const json::Value stops = body["stop_sequences"];
  for (std::size_t i = 0; i < stops.size(); ++i) {
    options.stop.push_back(stops.item(i).as<std::string>());
  }
  if (stops) turn.rename("stop", "stop_sequences");
  turn.request.cut_max_tokens_to_fit = true;
  return turn;
}

}  // namespace sluice::server::anthropic
