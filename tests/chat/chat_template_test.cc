#include "server/chat/chat_template.h"

#include <string>
#include <vector>

#include "base/error.h"
#include "tests/support/catch.h"
#include "tests/support/temp_dir.h"

namespace sluice::server {
namespace {

using enum Role;
using Start = ReplySyntax::Start;

constexpr const char* kTools = R"([{"type": "function", "function": {"name": "f"}}])";
constexpr const char* kListsTools = "{{ tools | tojson if tools and loop.first }}";

// A template that prints each message as [role:...], after running `guard` on it.
ChatTemplate printing(const std::string& guard = "", const std::string& body = "{{ m.content }}") {
  return ChatTemplate("{% for m in messages %}" + guard + "[{{ m.role }}:" + body +
                      "]{% endfor %}{{ '>' if add_generation_prompt }}");
}

std::string raise_if(const std::string& condition) {
  return "{{ raise_exception('Not here.') if " + condition + " }}";
}

std::string skip_if(const std::string& condition) {
  return "{% if " + condition + " %}{% continue %}{% endif %}";
}

// The messages say a, b, c and so on.
Conversation chat_of(std::initializer_list<Role> roles) {
  Conversation chat;
  char word = 'a';
  for (const Role role : roles) chat.messages.push_back({.role = role, .parts = {{word++}}});
  return chat;
}

Conversation call_with(const std::string& arguments) {
  Conversation chat = chat_of({kUser, kAssistant, kTool});
  chat.messages[1] = {.role = kAssistant, .tool_calls = {{"call_1", "f", arguments}}};
  chat.messages[2].tool_call_id = "call_1";
  return chat;
}

// What `body` prints for the one call in call_with().
std::string printed_call(const std::string& body, const std::string& arguments) {
  return ChatTemplate("{% for m in messages %}{% for c in m.tool_calls %}{% set f = c.function %}" +
                      body + "{% endfor %}{{ m.content if messages | length == 1 }}{% endfor %}")
      .render(call_with(arguments))
      .text;
}

// "field: message"
std::string refusal(const ChatTemplate& chat_template, const Conversation& chat) {
  try {
    return "rendered " + chat_template.render(chat).text;
  } catch (const RequestError& error) {
    CHECK(error.fault() == Fault::kInvalid);
    return error.field() + ": " + error.what();
  }
}

TEST_CASE("developer becomes system unless the template names and renders it") {
  const Conversation chat = chat_of({kDeveloper, kUser, kDeveloper});
  CHECK(printing().render(chat).text == "[system:a][user:b][system:c]>");
  CHECK(printing(skip_if("m.role == 'developer'")).render(chat).text ==
        "[system:a][user:b][system:c]>");
  CHECK(printing("{# 'developer' #}").render(chat).text == "[developer:a][user:b][developer:c]>");
  CHECK(printing(raise_if("m.role == 'developer' and not loop.first")).render(chat).text ==
        "[developer:a][user:b][system:c]>");
}

TEST_CASE("later system messages are folded where they would be refused, dropped or moved") {
  const std::string later = "m.role == 'system' and not loop.first";
  const ChatTemplate hoisting(
      "{% set system = messages | selectattr('role', '==', 'system') | list %}"
      "{% for m in system + messages | reject('in', system) | list %}"
      "[{{ m.role }}:{{ m.content }}]{% endfor %}>");
  for (const ChatTemplate& strict :
       {printing(raise_if(later)), printing(skip_if(later)), hoisting}) {
    CHECK(strict.render(chat_of({kSystem, kDeveloper, kUser, kSystem})).text ==
          "[system:a\n\nb][user:c\n\nd]>");
    CHECK(strict.render(chat_of({kUser, kAssistant, kSystem, kSystem, kUser})).text ==
          "[user:a][assistant:b][user:c\n\nd\n\ne]>");
    CHECK(strict.render(chat_of({kUser, kAssistant, kTool, kSystem, kAssistant, kSystem})).text ==
          "[user:a][assistant:b][tool:c\n\nd][assistant:e][user:f]>");
  }
}

TEST_CASE("roles that a template lacks become user text") {
  const ChatTemplate two_roles = printing(raise_if("m.role not in ['user', 'assistant']"));
  CHECK(two_roles.render(chat_of({kSystem, kUser, kAssistant, kTool, kTool, kUser})).text ==
        "[user:a\n\nb][assistant:c][user:d\n\ne\n\nf]>");
  CHECK(two_roles.render(chat_of({kSystem})).text == "[user:a]>");
}

TEST_CASE("content takes the form that the template reads") {
  Conversation chat = chat_of({kUser, kAssistant});
  chat.messages[0].parts = {"x", "", "y"};
  chat.messages[1].parts = {};
  CHECK(printing().render(chat).text == "[user:x\n\ny][assistant:]>");
  CHECK(printing("", "{% for part in m.content %}{{ part.text }}{% endfor %}").render(chat).text ==
        "[user:x\n\ny][assistant:]>");
}

TEST_CASE("content beside tool calls is null only for templates that need it") {
  const std::string calls = "{{ m.tool_calls[0].function.arguments | tojson if m.tool_calls }}";
  const std::string expected = "[user:a][assistant:{}][tool:c]>";
  CHECK(printing("", "{{ m.content }}" + calls).render(call_with("{}")).text == expected);
  CHECK(printing("", "{{ '' + m.content }}" + calls).render(call_with("{}")).text == expected);
  CHECK(printing("", "{% if m.content is none %}" + calls + "{% else %}{{ m.content }}{% endif %}")
            .render(call_with("{}"))
            .text == expected);
}

TEST_CASE("tool arguments take the form that the template reads") {
  const std::string dumps = "{{ f.arguments | tojson }}";
  CHECK(printed_call(dumps, R"({"why":1,"answer":"é<'"})") == R"({"why": 1, "answer": "é<'"})");
  for (const char* empty : {"", " ", "null", "{}"}) CHECK(printed_call(dumps, empty) == "{}");
  CHECK(printed_call(dumps, "{") == R"("{")");

  const std::string loops = "{% for k, v in f.arguments | items %}{{ k }}={{ v }}{% endfor %}";
  CHECK(printed_call(loops, R"({"a":1})") == "a=1");
  CHECK(printed_call(loops, "{") == "arguments={");
  CHECK(printed_call(loops, "[1]") == "arguments=[1]");

  for (const char* pastes : {"{{ '' + f.arguments }}", "{{ f.arguments }}"}) {
    CHECK(printed_call(pastes, R"({"a":true})") == R"({"a":true})");
    CHECK(printed_call(pastes, "null") == "{}");
  }
}

TEST_CASE("call ids are shortened for templates that insist") {
  const auto with_ids = [](const std::string& guard) {
    const std::string body = "{{ m.content }}{% for c in m.tool_calls %}" + guard +
                             "{{ c.function | tojson }}{{ c.id | length }}"
                             "{{ c.id == messages[2].tool_call_id }}{% endfor %}";
    return printing("", body).render(call_with("{}")).text;
  };
  CHECK_THAT(with_ids(raise_if("c.id | length != 9")), ContainsSubstring("}9True"));
  CHECK_THAT(with_ids(""), ContainsSubstring("}6True"));
}

TEST_CASE("reasoning goes under the key that the template reads") {
  const std::string key = GENERATE("reasoning_content", "reasoning", "thinking");
  Conversation chat = chat_of({kUser, kAssistant});
  chat.messages[1].reasoning = "hm ";
  CHECK(printing("", "{{ m." + key + " }}{{ m.content }}").render(chat).text ==
        "[user:a][assistant:hm b]>");
}

TEST_CASE("reasoning becomes a part for a template that reads only that") {
  Conversation chat = chat_of({kUser, kAssistant});
  chat.messages[1].reasoning = "hm ";
  CHECK(printing("",
                 "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
                 "{{ p.thinking }}{{ p.text }}{% endfor %}{% endif %}")
            .render(chat)
            .text == "[user:a][assistant:hm b]>");
}

// A template that lists the tools, and prints each call as `call`.
ChatTemplate calling(const std::string& call, const std::string& guard = "") {
  return printing(kListsTools + guard,
                  "{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}"
                  "{% set name, json = c.function.name, c.function.arguments | tojson %}" +
                      call + "{% endfor %}");
}

Conversation two_calls() {
  Conversation chat = call_with("{}");
  chat.tools = kTools;
  chat.messages[1].tool_calls.push_back({"call_2", "g", "{}"});
  chat.messages.insert(chat.messages.begin() + 2,
                       {.role = kTool, .parts = {"d"}, .tool_call_id = "call_2"});
  return chat;
}

TEST_CASE("the tool format is recognized from the template, and a flag overrides it") {
  ChatTemplate spaced =
      calling(R"(<tool_call> {"name":"{{name}}","arguments":{{json}} }</tool_call>)");
  CHECK(spaced.render(two_calls()).reply.calls->name == "hermes");
  CHECK(spaced.render(two_calls()).text.starts_with(kTools));
  CHECK(spaced.render(chat_of({kUser})).reply.is_plain());

  ChatTemplate listed =
      calling(R"([TOOL_CALLS][{"name": "{{name}}", "arguments": {{json}}, "id": "{{c.id}}"}])");
  listed.set_parsers("mistral", "auto");
  CHECK(listed.render(two_calls()).reply.calls->name == "mistral_nemo");
  spaced.set_parsers("mistral", "deepseek_r1");
  CHECK(spaced.render(two_calls()).reply.calls->name == "mistral");
  CHECK(spaced.render(two_calls()).reply.reasoning->open == "<think>");
  CHECK_THROWS_WITH(spaced.set_parsers("x", ""), ContainsSubstring("--tool-call-parser x is not"));
  CHECK_THROWS_WITH(spaced.set_parsers("", "x"), ContainsSubstring("--reasoning-parser x is not"));
}

TEST_CASE("a template with no tools, or with an unknown format, gets the generic one") {
  Conversation chat = call_with("{}");
  chat.tools = kTools;
  chat.messages.insert(chat.messages.begin(), {.role = kSystem, .parts = {"s"}});
  for (const ChatTemplate& chat_template : {printing(), calling("{{name}}({{json}})")}) {
    const std::string text = chat_template.render(chat).text;
    CHECK(text.starts_with("[system:s\n\nYou can call these tools"));
    CHECK_THAT(text, ContainsSubstring("\n{\"name\": \"f\"}\n"));
    CHECK(text.ends_with(
        "[user:a][assistant:<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>]"
        "[user:<tool_response>\nc\n</tool_response>]>"));
  }
  chat.tool_choice.mode = ToolChoice::Mode::kNone;
  CHECK(printing().render(chat).text.starts_with("[system:s][user:a]"));
}

TEST_CASE("parallel calls are replayed one by one to a template that takes no more") {
  const ChatTemplate single = calling(R"({"name": "{{name}}", "parameters": {{json}}})",
                                      raise_if("m.tool_calls | length > 1"));
  CHECK(single.render(two_calls())
            .text.ends_with(R"([assistant:{"name": "f", "parameters": {}}][tool:ccall_1])"
                            R"([assistant:{"name": "g", "parameters": {}}][tool:dcall_2]>)"));
}

TEST_CASE("call ids are numbered for a format whose id is the name") {
  const std::string text = calling(
                               "<|tool_calls_section_begin|><|tool_call_begin|>{{c.id}}"
                               "<|tool_call_argument_begin|>{{json}}<|tool_call_end|>")
                               .render(two_calls())
                               .text;
  CHECK(text.ends_with("[tool:dfunctions.g:1][tool:cfunctions.f:0]>"));
}

TEST_CASE("bad tools are refused with the field at fault") {
  Conversation chat = chat_of({kUser});
  const auto field = [&](const std::string& tools) {
    chat.tools = tools;
    const std::string message = refusal(printing(), chat);
    return message.substr(0, message.find(':'));
  };
  CHECK(field("[1]") == "tools[0].function");
  CHECK(field(R"([{"function": {"name": "a b"}}])") == "tools[0].function.name");
  for (const std::string key : {"description", "parameters", "strict"}) {
    CHECK(field(R"([{"function": {"name": "f", ")" + key + "\": 1}}]") ==
          "tools[0].function." + key);
  }
  CHECK(field(R"([{"function": {"name": "f"}}, {"function": {"name": "f"}}])") == "tools");
  chat.tool_choice = {.mode = ToolChoice::Mode::kNamed, .name = "g"};
  CHECK(field(kTools) == "tool_choice");
  chat.tool_choice.mode = ToolChoice::Mode::kRequired;
  CHECK(field("[]") == "tool_choice");
}

ChatTemplate opening_with(const std::string& opening) {
  return ChatTemplate("{# <think> #}{% for m in messages %}{{ m.content }};{% endfor %}" + opening);
}

TEST_CASE("the reply starts where the prompt leaves off") {
  Conversation chat = chat_of({kAssistant, kUser});
  chat.messages[0].parts = {"<think>never closed"};
  CHECK(opening_with("").render(chat).reply.start == Start::kUndecided);
  CHECK(opening_with("<think>\n").render(chat).reply.start == Start::kReasoning);
  CHECK(opening_with("<think></think>\n\n").render(chat).reply.start == Start::kAnswer);

  chat = chat_of({kUser, kAssistant});
  chat.continue_final_message = true;
  chat.add_generation_prompt = false;
  const auto after = [&](const char* prefill) {
    chat.messages[1].parts = {prefill};
    const ReplySyntax reply = opening_with("").render(chat).reply;
    return std::pair(reply.start, reply.answer_so_far);
  };
  CHECK(after("<think>a") == std::pair(Start::kReasoning, std::string()));
  CHECK(after("<think>a</think>\n") == std::pair(Start::kAnswer, std::string()));
  CHECK(after("<think>a</think>\n{ ") == std::pair(Start::kMidAnswer, std::string("{ ")));
}

TEST_CASE("the thinking switch and the effort yield only to chat_template_kwargs") {
  ChatTemplate shown = opening_with("{{ enable_thinking }},{{ thinking }},{{ reasoning_effort }}");
  Conversation chat = chat_of({kUser});
  CHECK(shown.render(chat).text == "a;,,");
  shown.set_default_kwargs(R"({"enable_thinking": false})");
  chat.reasoning_effort = "max";
  CHECK(shown.render(chat).text == "a;True,True,max");
  chat.reasoning_effort = "none";
  CHECK(shown.render(chat).text == "a;False,False,none");
  CHECK(opening_with("<think>").render(chat).text == "a;<think></think>");
  CHECK(opening_with("<think>").render(chat).reply.start == Start::kAnswer);
  chat.chat_template_kwargs = R"({"enable_thinking": true})";
  shown.set_parsers("", "openai_gptoss");
  CHECK(shown.render(chat).text == "a;True,,low");
}

TEST_CASE("all text but the assistant's and the template's is the client's") {
  Conversation chat = chat_of({kSystem, kUser, kAssistant, kTool});
  chat.messages[1].name = "n";
  chat.chat_template_kwargs = R"({"extra": {"x": "k"}})";
  chat.tools = R"([{"function": {"name": "t"}}])";
  const ChatPrompt prompt =
      ChatTemplate(
          "{{ bos_token }}{% for m in messages %}{{ m.name }}-{{ m.content }}-{% endfor %}"
          "{{ extra.x if extra }}-{{ tools[0].function.name }}{# <|tool_call|> #}",
          {{"bos_token", "^"}})
          .render(chat);
  CHECK(prompt.text == "^-a-n-b--c--d-k-t");
  CHECK(prompt.client_spans ==
        std::vector<text::Span>{{2, 3}, {4, 5}, {6, 7}, {12, 13}, {14, 15}, {16, 17}});
}

TEST_CASE("continue_final_message ends the prompt inside the last message") {
  Conversation chat = chat_of({kUser, kAssistant});
  chat.messages[1].parts = {"a "};
  chat.continue_final_message = true;
  CHECK_THAT(refusal(printing(), chat), ContainsSubstring("add_generation_prompt to be false"));
  chat.add_generation_prompt = false;
  CHECK(printing().render(chat).text == "[user:a][assistant:a ");
  CHECK(printing("", "{{ m.content | trim }}").render(chat).text == "[user:a][assistant:a");
  CHECK_THAT(refusal(printing(skip_if("m.role == 'assistant'")), chat),
             ContainsSubstring("cannot be continued"));
}

TEST_CASE("bad requests are refused with the field at fault") {
  Conversation chat = chat_of({kUser, kUser});
  CHECK(refusal(printing(raise_if("loop.index == 2")), chat) == "messages: Not here.");
  CHECK_THAT(refusal(printing("{{ m.a.b }}"), chat), ContainsSubstring("line 1: 'a' is undefined"));
  CHECK_THAT(refusal(ChatTemplate(), chat), ContainsSubstring("no chat template"));
  CHECK_THAT(refusal(printing(), {}), ContainsSubstring("at least one message"));
  for (const char* kwargs : {R"({"messages": []})", R"({"add_generation_prompt": false})",
                             R"({"eos_token": ""})", R"({"tools": []})", "[]", "{"}) {
    chat.chat_template_kwargs = kwargs;
    CHECK(refusal(printing(), chat).starts_with("chat_template_kwargs: chat_template_kwargs"));
  }
  chat.chat_template_kwargs = "null";
  CHECK(printing().render(chat).text == "[user:a][user:b]>");
}

TEST_CASE("a template is found wherever a model keeps it") {
  const test::TempDir folder;
  const auto source = [&] { return ChatTemplate::load(folder.path()).source(); };
  CHECK(ChatTemplate::load(folder.path()).empty());
  folder.write("chat_template.json", R"({"chat_template": "1"})");
  folder.write("tokenizer_config.json", R"({"chat_template": null})");
  CHECK(source() == "1");
  folder.write("tokenizer_config.json", R"({"chat_template": "2"})");
  CHECK(source() == "2");
  folder.write("chat_template.jinja",
               "\xEF\xBB\xBF"
               "three");
  CHECK(source() == "three");
  CHECK(ChatTemplate::load(folder.path(), folder.write("other", "4")).source() == "4");
  CHECK(ChatTemplate::load(folder.path(), "{{ 5 }}").source() == "{{ 5 }}");
}

TEST_CASE("the tool_use template serves requests that have tools") {
  const test::TempDir folder;
  if (GENERATE(true, false)) {
    folder.write("chat_template.jinja", "plain");
    folder.write("additional_chat_templates/tool_use.jinja", "tools");
  } else {
    folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  }
  const ChatTemplate loaded = ChatTemplate::load(folder.path());
  Conversation chat = chat_of({kUser});
  chat.tools = "[]";
  CHECK(loaded.render(chat).text == "plain");
  chat.tools = kTools;
  CHECK(loaded.render(chat).text == "tools");
}

TEST_CASE("special tokens come from either file") {
  const test::TempDir folder;
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "old"}, "pad_token": "p"})");
  folder.write("tokenizer_config.json", R"({"eos_token": "new", "bos_token": null})");
  CHECK(ChatTemplate::load(folder.path()).eos_token() == "old");
  folder.write("tokenizer_config.json", R"({"eos_token": "new", "added_tokens_decoder": {},
    "add_bos_token": true, "extra_special_tokens": {"image_token": "i"}})");
  const ChatTemplate loaded =
      ChatTemplate::load(folder.path(), "{{ bos_token, eos_token, image_token }}");
  CHECK(loaded.render(chat_of({kUser})).text == "(Undefined, 'new', 'i')");
  CHECK(loaded.pad_token() == "p");
  CHECK(loaded.bos_token().empty());
}

TEST_CASE("a bad file stops start-up with its name") {
  const test::TempDir folder;
  const auto load = [&](const std::string& replacement = "") {
    return ChatTemplate::load(folder.path(), replacement);
  };
  CHECK_THROWS_WITH(load("missing.jinja"), ContainsSubstring("neither a file nor"));
  CHECK_THROWS_WITH(load("{% if"), "--chat-template: line 1: the tag is never closed");
  folder.write("tokenizer_config.json", "{");
  CHECK_THROWS_WITH(load(), ContainsSubstring("tokenizer_config.json: malformed JSON"));
  folder.write("tokenizer_config.json", R"({"chat_template": 1})");
  CHECK_THROWS_WITH(load(), ContainsSubstring("tokenizer_config.json: chat_template must be"));
  folder.write("chat_template.jinja", "\n{% endif %}");
  CHECK_THROWS_WITH(load(), ContainsSubstring("chat_template.jinja: line 2: unexpected tag"));
  CHECK_FALSE(load("{{ 'a replacement spares the broken one' }}").empty());
}

}  // namespace
}  // namespace sluice::server
