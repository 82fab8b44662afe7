#include "server/responses/request.h"

#include <algorithm>
#include <array>

#include "server/excerpt.h"
#include "server/openai/requests.h"

namespace sluice::server::responses {
namespace {

// With what a response says if the request has none.
constexpr auto kEchoedFields = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"top_p", "null"},
});

// Items that add nothing to the messages: tools, and the traces of those that OpenAI ran.
constexpr auto kSilentItems = std::to_array<std::string_view>(
    {"additional_tools", "code_interpreter_call", "file_search_call", "image_generation_call",
     "mcp_list_tools", "tool_search_call", "tool_search_output", "web_search_call"});

constexpr std::string_view kStateless = "this server stores nothing, so send it all in input";

void refuse_unsupported(const json::Value& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (!body[name].is_blank()) body[name].refuse(fmt::format("is not supported; {}", kStateless));
  }
  openai::refuse_if_used(body["background"]);

  constexpr std::string_view kNoLogprobs = "/v1/chat/completions has logprobs";
  if (body["top_logprobs"].optional<std::int64_t>().value_or(0) != 0) {
    body["top_logprobs"].refuse(fmt::format("is not supported; {}", kNoLogprobs));
  }
  const json::Value include = body["include"];
  for (std::size_t i = 0; i < include.size(); ++i) {
    if (include.item(i).as<std::string>() == "message.output_text.logprobs") {
      include.item(i).refuse(fmt::format("is not supported; {}", kNoLogprobs));
    }
  }
}

void read_message(const json::Value& item, Turn& turn) {
  const auto name = item["role"].as<std::string>();
  const std::optional<Role> role = parse_role(name);
  if (!role || role == Role::kTool) {
    item["role"].refuse(
        fmt::format("must be system, developer, user or assistant, not \"{}\"", excerpt(name)));
  }
  std::vector<std::string> parts = openai::parse_content(item["content"], *role);
  if (role == Role::kAssistant) {
    std::ranges::move(parts, std::back_inserter(turn.assistant_message().parts));
  } else {
    turn.conversation.messages.push_back({.role = *role, .parts = std::move(parts)});
  }
}

// Another provider's encrypted reasoning has no text, and is left out.
void read_reasoning(const json::Value& item, Turn& turn) {
  const json::Value parts = item[item["content"].is_blank() ? "summary" : "content"];
  for (std::size_t i = 0; i < parts.size(); ++i) {
    turn.assistant_message().reasoning += parts.item(i)["text"].as<std::string>();
  }
}

void read_call(const json::Value& item, std::string arguments, Turn& turn) {
  turn.assistant_message().tool_calls.push_back({.id = item["call_id"].as<std::string>(),
                                                 .name = function_name(item),
                                                 .arguments = std::move(arguments)});
}

// A run of the assistant's items is one message, as it was one turn of the model.
void read_item(const json::Value& item, Turn& turn) {
  const std::string type = item["type"].optional<std::string>().value_or("message");
  if (type == "message") {
    read_message(item, turn);
  } else if (type == "reasoning") {
    read_reasoning(item, turn);
  } else if (type == "function_call") {
    read_call(item, item["arguments"].as<std::string>(), turn);
  } else if (type == "custom_tool_call") {
    read_call(item, custom_arguments(item["input"].as<std::string>()), turn);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    Message result{.role = Role::kTool,
                   .parts = openai::parse_content(item["output"], Role::kTool)};
    item["call_id"].read(result.tool_call_id);
    turn.conversation.messages.push_back(std::move(result));
  } else if (type == "item_reference") {
    refuse_kind(item, kStateless);
  } else if (std::ranges::count(kSilentItems, type) == 0) {
    refuse_kind(item, "send messages, reasoning, and calls of function or custom tools");
  }
}

void read_input(const json::Value& body, Turn& turn) {
  std::vector<Message>& messages = turn.conversation.messages;
  const std::string instructions = body["instructions"].optional<std::string>().value_or("");
  if (!instructions.empty()) messages.push_back({.role = Role::kSystem, .parts = {instructions}});
  const json::Value input = body["input"];
  if (input.is_string()) {
    messages.push_back({.role = Role::kUser, .parts = {input.as<std::string>()}});
    return;
  }
  check_message_list(input, "a string or an array of items");
  for (std::size_t i = 0; i < input.size(); ++i) read_item(input.item(i), turn);
  if (messages.empty()) input.refuse("must have a message");
}

// As response_format, but a schema sits beside its type.
OutputFormat parse_format(const json::Value& field) {
  const bool has_schema = field["type"].optional<std::string>() == "json_schema";
  return has_schema ? openai::parse_json_schema_format(field)
                    : openai::parse_response_format(field);
}

}  // namespace

ParsedRequest parse_request(const json::Value& body) {
  refuse_unsupported(body);
  Turn turn(body);
  read_input(body, turn);
  body["max_output_tokens"].read(turn.request.options.max_tokens);
  body["reasoning"]["effort"].read(turn.conversation.reasoning_effort);
  openai::set_format(turn.request.options, parse_format(body["text"]["format"]));
  turn.rename("messages", "input");
  turn.rename("max_tokens", "max_output_tokens");

  Echo echo{.tools = read_tools(body, turn)};
  for (const auto& [name, absent] : kEchoedFields) {
    echo.fields.emplace_back(name, body[name] ? body[name].dump() : std::string(absent));
  }
  return {std::move(turn), std::move(echo)};
}

}  // namespace sluice::server::responses
