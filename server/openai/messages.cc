#include "base/error.h"
#include "server/excerpt.h"
#include "server/openai/requests.h"
#include "server/validation.h"

namespace sluice::server::openai {
namespace {

std::string parse_part(const json::Value& part) {
  if (part.is_string()) return part.as<std::string>();
  const auto type = part["type"].as<std::string>();
  if (type == "text" || type == "input_text" || type == "output_text") {
    return part["text"].as<std::string>();
  }
  if (type == "refusal") return part["refusal"].as<std::string>();
  part["type"].refuse(fmt::format("\"{}\" is not supported; send text only", excerpt(type)));
}

ToolCall parse_function(const json::Value& function) {
  ToolCall call{.name = function["name"].as<std::string>()};
  const json::Value arguments = function["arguments"];
  call.arguments = arguments.is_string() ? arguments.as<std::string>() : arguments.dump();
  return call;
}

void read_assistant_fields(const json::Value& source, Message& message) {
  source["reasoning_content"].read(message.reasoning);
  source["reasoning"].read(message.reasoning);
  const json::Value calls = source["tool_calls"];
  for (std::size_t i = 0; i < calls.size(); ++i) {
    message.tool_calls.push_back(parse_function(calls.item(i)["function"]));
    calls.item(i)["id"].read(message.tool_calls.back().id);
  }
  if (const json::Value legacy = source["function_call"]) {
    message.tool_calls.push_back(parse_function(legacy));
  }
}

Message parse_message(const json::Value& source) {
  const auto name = source["role"].as<std::string>();
  const std::optional<Role> role = parse_role(name);
  if (!role) {
    source["role"].refuse(fmt::format(
        "must be system, developer, user, assistant or tool, not \"{}\"", excerpt(name)));
  }
  Message message{.role = *role, .parts = parse_content(source["content"], *role)};
  source["name"].read(message.name);
  if (role == Role::kAssistant) read_assistant_fields(source, message);
  if (role == Role::kTool) source["tool_call_id"].read(message.tool_call_id);
  return message;
}

void check_is_function(const json::Value& holder) {
  const auto type = holder["type"].optional<std::string>().value_or("function");
  if (type == "function") return;
  holder["type"].refuse(fmt::format(R"("{}" is not supported; use "function")", excerpt(type)));
}

std::string parse_tools(const json::Value& tools) {
  for (std::size_t i = 0; i < tools.size(); ++i) check_is_function(tools.item(i));
  return tools.size() == 0 ? "" : tools.dump();
}

ToolChoice parse_tool_choice(const json::Value& field) {
  using enum ToolChoice::Mode;
  if (field.is_object()) {
    check_is_function(field);
    return {.mode = kNamed, .name = field["function"]["name"].as<std::string>()};
  }
  const std::string word = field.is_string() ? field.as<std::string>() : "";
  if (!field || word == "auto") return {.mode = kAuto};
  if (word == "none") return {.mode = kNone};
  if (word == "required") return {.mode = kRequired};
  field.refuse(fmt::format(R"(must be "none", "auto", "required" or name a function, not {})",
                           excerpt(field.dump())));
}

}  // namespace

std::vector<std::string> parse_content(const json::Value& content, Role role) {
  if (content.is_string()) return {content.as<std::string>()};
  const bool may_be_absent = role == Role::kAssistant || role == Role::kTool;
  if (!content.is_array() && (content || !may_be_absent)) {
    content.refuse_type("a string or an array of parts");
  }
  std::vector<std::string> parts;
  parts.reserve(content.size());
  for (std::size_t i = 0; i < content.size(); ++i) parts.push_back(parse_part(content.item(i)));
  return parts;
}

Conversation parse_conversation(const json::Value& body) {
  for (const char* name : {"functions", "documents", "chat_template"}) {
    refuse_if_used(body[name]);
  }
  const json::Value messages = body["messages"];
  if (!messages.is_array()) messages.refuse_type("an array of messages");
  if (messages.size() == 0 || messages.size() > kMaxMessages) {
    messages.refuse(
        fmt::format("must have 1 to {} messages, not {}", kMaxMessages, messages.size()));
  }

  Conversation conversation;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    conversation.messages.push_back(parse_message(messages.item(i)));
  }
  body["continue_final_message"].read(conversation.continue_final_message);
  conversation.add_generation_prompt = !conversation.continue_final_message;
  body["add_generation_prompt"].read(conversation.add_generation_prompt);
  if (const json::Value kwargs = body["chat_template_kwargs"]) {
    if (!kwargs.is_object()) kwargs.refuse_type("an object");
    conversation.chat_template_kwargs = kwargs.dump();
  }
  body["reasoning_effort"].read(conversation.reasoning_effort);
  conversation.tools = parse_tools(body["tools"]);
  conversation.tool_choice = parse_tool_choice(body["tool_choice"]);
  body["parallel_tool_calls"].read(conversation.tool_choice.parallel);
  return conversation;
}

}  // namespace sluice::server::openai
