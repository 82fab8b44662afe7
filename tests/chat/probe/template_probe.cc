// Renders templates for the Python tests. Each line of input is a JSON request, and each line of
// output is {"text": ..., "spans": [[begin, end], ...]} or {"error": ...}.
//   {"template": ..., "variables": {...}}     plain Jinja; the variables count as client text
//   {"folder": ..., "conversation": {...}}    a model's ChatTemplate; the keys are Conversation's
// With a "reply" beside the conversation, the output also says how that text is "parsed".
#include <iostream>
#include <map>
#include <string>

#include "server/chat/chat_template.h"
#include "tests/chat/parsing.h"
#include "text/jinja/json.h"
#include "text/jinja/operators.h"
#include "text/jinja/template.h"

namespace {

namespace jinja = sluice::text::jinja;
namespace server = sluice::server;
using jinja::Value;

Value member(const Value& object, std::string_view key) {
  return get_item(object, Value::string(key));
}

std::string string_at(const Value& object, std::string_view key) {
  const Value value = member(object, key);
  return std::string(value.is_absent() ? "" : value.as_bytes());
}

std::vector<Value> list_at(const Value& object, std::string_view key) {
  return iterate(member(object, key)).as_list().items();
}

server::Message read_message(const Value& object) {
  server::Message message{.role = server::parse_role(string_at(object, "role")).value(),
                          .name = string_at(object, "name"),
                          .reasoning = string_at(object, "reasoning"),
                          .tool_call_id = string_at(object, "tool_call_id")};
  for (const Value& part : list_at(object, "parts")) message.parts.emplace_back(part.as_bytes());
  for (const Value& call : list_at(object, "tool_calls")) {
    message.tool_calls.push_back(
        {string_at(call, "id"), string_at(call, "name"), string_at(call, "arguments")});
  }
  return message;
}

server::ChatPrompt render_chat(const std::string& folder, const Value& object) {
  static std::map<std::string, server::ChatTemplate> loaded;
  if (!loaded.contains(folder)) loaded[folder] = server::ChatTemplate::load(folder);
  server::Conversation conversation{
      .add_generation_prompt = member(object, "add_generation_prompt").truthy(),
      .continue_final_message = member(object, "continue_final_message").truthy(),
      .chat_template_kwargs = string_at(object, "chat_template_kwargs"),
      .tools = string_at(object, "tools"),
      .reasoning_effort = string_at(object, "reasoning_effort")};
  for (const Value& message : list_at(object, "messages")) {
    conversation.messages.push_back(read_message(message));
  }
  return loaded[folder].render(conversation);
}

server::ChatPrompt render(const Value& request) {
  const std::string folder = string_at(request, "folder");
  if (!folder.empty()) return render_chat(folder, member(request, "conversation"));
  const jinja::Text text = jinja::Template(string_at(request, "template"))
                               .render(member(request, "variables").as_dict());
  return {.text = std::string(text.view()), .client_spans = text.client_spans()};
}

Value parse(const server::ReplySyntax& syntax, const std::string& text) {
  const sluice::test::ParsedReply reply = sluice::test::parse_pieces(syntax, {text});
  std::vector<Value> calls;
  calls.reserve(reply.calls.size());
  for (const auto& [name, arguments] : reply.calls) {
    calls.push_back(Value::list({Value::string(name), Value::string(arguments)}));
  }
  jinja::Dict parsed;
  parsed.set("format", Value::string(syntax.calls != nullptr ? syntax.calls->name : ""));
  parsed.set("reasoning", Value::string(reply.reasoning));
  parsed.set("text", Value::string(reply.text));
  parsed.set("calls", Value::list(std::move(calls)));
  parsed.set("stable", Value::boolean(sluice::test::same_however_split(syntax, text)));
  return Value::dict(std::move(parsed));
}

Value answer(const Value& request) {
  jinja::Dict reply;
  try {
    const server::ChatPrompt prompt = render(request);
    std::vector<Value> spans;
    spans.reserve(prompt.client_spans.size());
    for (const auto& [begin, end] : prompt.client_spans) {
      spans.push_back(Value::list({Value::count(begin), Value::count(end)}));
    }
    reply.set("text", Value::string(prompt.text));
    reply.set("spans", Value::list(std::move(spans)));
    if (!member(request, "reply").is_absent()) {
      reply.set("parsed", parse(prompt.reply, string_at(request, "reply")));
    }
  } catch (const sluice::Error& error) {
    reply.set("error", Value::string(error.what()));
  }
  return Value::dict(std::move(reply));
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const Value reply = answer(jinja::parse_json(line, jinja::Origin::kClient));
    std::cout << jinja::to_json(reply).view() << '\n' << std::flush;
  }
}
