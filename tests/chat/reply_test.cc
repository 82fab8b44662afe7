#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "server/chat/call_writer.h"
#include "server/chat/reply_grammar.h"
#include "tests/chat/parsing.h"
#include "tests/grammar/walk.h"
#include "tests/support/catch.h"
#include "text/grammar/compiler.h"

namespace sluice::server {
namespace {

namespace grammar = text::grammar;
namespace jinja = text::jinja;
using Mode = ToolChoice::Mode;
using Start = ReplySyntax::Start;

constexpr std::string_view kTools = R"([
  {"function": {"name": "f", "parameters": {"$defs": {"text": {"type": "string"}}, "properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "by_ref": {"$ref": "#/$defs/text"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "word": {"enum": ["1", "2"]},
    "loop": {"$ref": "#/properties/loop"}}}}},
  {"function": {"name": "g.h-i"}}])";

// An empty name leaves that format out.
ReplySyntax syntax_of(std::string_view calls, std::string_view reasoning = "") {
  ReplySyntax syntax;
  if (!calls.empty()) {
    syntax.calls = &named_tool_format(calls, nullptr);
    syntax.tools = test::tool_set(kTools);
    if (syntax.calls->channels) reasoning = "openai_gptoss";
  }
  if (!reasoning.empty()) {
    syntax.reasoning = &named_reasoning_format(reasoning);
    syntax.start = Start::kUndecided;
  }
  return syntax;
}

// "reasoning|text|name arguments|...", with "|cut" if the last call is unfinished.
std::string summary(const test::ParsedReply& reply) {
  std::string text = reply.reasoning + "|" + reply.text;
  for (const auto& [name, arguments] : reply.calls) text += fmt::format("|{} {}", name, arguments);
  return reply.made_calls == reply.calls.empty() ? text + "|cut" : text;
}

std::string parse(const ReplySyntax& syntax, std::string_view text) {
  INFO(text);
  CHECK(test::same_however_split(syntax, text));
  return summary(test::parse_pieces(syntax, {text}));
}

std::string parse(std::string_view calls, std::string_view text) {
  return parse(syntax_of(calls), text);
}

std::string written(const ToolFormat& format, const std::vector<ToolCall>& calls) {
  return std::string(write_calls(format, calls).view());
}

TEST_CASE("every format reads back the calls that it writes") {
  const std::string arguments =
      R"({"s": " 1 <a> \"é😀\" {[\\\n", "n": -1, "o": {"k": [1.5, "x", null, true], "e": {}}})";
  for (const ToolFormat& format : tool_formats()) {
    INFO(format.name);
    const ToolCall full{"abcdefghi", "f", arguments};
    const ToolCall empty{"bcdefghij", "g.h-i", "{}"};
    CHECK(parse(format.name, written(format, {full})) == "||f " + arguments);
    CHECK(parse(format.name, written(format, {empty, full})) == "||g.h-i {}|f " + arguments);
    if (format.bare || format.channels) continue;
    CHECK(parse(syntax_of(format.name, "qwen3"),
                "<think>\nHm.\n</think>\n\nSo.\n\n" + written(format, {empty}) + "\n") ==
          "Hm.|So.|g.h-i {}");
  }
}

TEST_CASE("a call that is cut short gets no bracket that the model did not write") {
  const std::string arguments = R"({"s": "abc", "o": {"k": [1]}})";
  for (const ToolFormat& format : tool_formats()) {
    const ReplySyntax syntax = syntax_of(format.name);
    const std::string text = written(format, {{"abcdefghi", "f", arguments}});
    for (std::size_t size = 0; size < text.size(); ++size) {
      INFO(text.substr(0, size));
      const test::ParsedReply reply = test::parse_pieces(syntax, {text.substr(0, size)});
      if (reply.calls.empty()) {
        CHECK((format.channels || reply.text == text.substr(0, size)));
      } else {
        CHECK(reply.text.empty());
        CHECK(reply.made_calls == (reply.calls[0].second == arguments));
      }
    }
  }
}

TEST_CASE("text and string arguments stream") {
  for (const ToolFormat& format : tool_formats()) {
    INFO(format.name);
    const std::string text = written(format, {{"abcdefghi", "f", R"({"s": "abcXYZ"})"}});
    Delta delta;
    ReplyParser(syntax_of(format.name), 1).push(text.substr(0, text.find('Z')), delta);
    REQUIRE(delta.tool_calls.size() == 1);
    CHECK(delta.tool_calls[0].arguments == R"({"s": "abcXY)");
    ReplyParser(syntax_of(format.name), 1).push("A call of f", delta);
    CHECK(delta.text == "A call of f");
  }
}

TEST_CASE("each call has an id of its own") {
  const std::string text = written(generic_tool_format(), {{"", "f", ""}, {"", "f", ""}});
  Delta delta;
  for (const int seed : {1, 2}) ReplyParser(syntax_of("hermes"), seed).push(text, delta);
  std::set<std::string> ids;
  for (const ToolCallDelta& call : delta.tool_calls) ids.insert(call.id);
  CHECK(ids.size() == 4);
}

TEST_CASE("envelopes are read as models really write them") {
  const auto hermes = [](const std::string& body) {
    return parse("hermes", "<tool_call>" + body + "</tool_call>");
  };
  CHECK(hermes(R"({"arguments":{"n":1},"name":"f"})") == R"(||f {"n":1})");
  CHECK(hermes(R"({"name": "f", "arguments": "{\"n\": 1}"})") == R"(||f {"n": 1})");
  CHECK(hermes(R"({"name": "f"})") == "||f {}");
  CHECK(hermes(R"({"name": "f", "arguments": null})") == "||f {}");
  CHECK(hermes(R"({"name": "made_up", "arguments": {})") == "||made_up {}");
  CHECK(hermes("{\"name\": \"f\", \"arguments\": {\"s\": \"\n</tool_call>\"}}") ==
        R"(||f {"s": "\n</tool_call>"})");
  CHECK(hermes(R"({"name": "f", "arguments": {"n": [1)") == R"(||f {"n": [1)");
  CHECK(parse("hermes", R"(a <tool_call>{"name": "f"}</tool_call> {b})") == "|a {b}|f {}");
  CHECK(parse("granite", R"(<|tool_call|> [{"name": "f", "arguments": {}}])") == "||f {}");
}

TEST_CASE("what is no call stays text") {
  for (const char* text : {"Use  <tool_call> tags. ", "<tool_call></tool_call>", "a <tool", " \n",
                           R"(<tool_call>{"name": 1}</tool_call>)", "<tool_call>{}"}) {
    for (const char* format : {"hermes", "qwen3_coder", "glm45"}) {
      CHECK(parse(format, text) == std::string("|") + text);
    }
  }
  for (const char* text : {R"({"name": "Ann", "parameters": {}})", R"( {"name": "f"})",
                           R"({"a": {"name": "f", "parameters": {}}})", "{", "{}"}) {
    CHECK(parse("llama3_json", text) == std::string("|") + text);
  }
}

TEST_CASE("other spellings that models use") {
  CHECK(parse("llama3_json", R"(<|python_tag|>{"type":"function","name":"f","parameters":{}})") ==
        "||f {}");
  CHECK(parse("mistral", "[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{}[TOOL_CALLS]f{}") ==
        "||f {}|f {}");
  CHECK(parse("qwen3_coder", "<function=f><parameter=s>a</parameter></function></tool_call>") ==
        R"(||f {"s": "a"})");
  CHECK(parse("glm45", "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>") ==
        R"(||f {"n": 1})");
  CHECK(parse("kimi_k2",
              "<|tool_call_begin|> functions.f:12 <|tool_call_argument_begin|> {} "
              "<|tool_call_end|>") == "||f {}");
  CHECK(parse("gemma4", R"(<|tool_call>call:f{<|"|>a b<|"|>: None, c:word}<tool_call|>)") ==
        R"(||f {"a b": null, "c": "word"})");
}

TEST_CASE("the schema decides the type of a value that has no quotes") {
  const auto value = [](const std::string& key, const std::string& text) {
    const std::string call =
        parse("qwen3_coder",
              fmt::format("<function=f><parameter={}>\n{}\n</parameter></function>", key, text));
    return call.substr(call.find(": ") + 2, call.size() - call.find(": ") - 3);
  };
  for (const char* key : {"s", "by_ref", "maybe", "word"}) CHECK(value(key, "1") == R"("1")");
  for (const char* key : {"n", "loop", "unknown"}) CHECK(value(key, "1") == "1");
  CHECK(value("s", "null") == R"("null")");
  CHECK(value("s", "\n a\x01\n") == R"("\n a\u0001\n")");
  CHECK(value("s", "") == R"("")");
  CHECK(value("maybe", "None") == "null");
  CHECK(value("n", "one") == R"("one")");
  CHECK(value("unknown", "True") == "true");
  CHECK(value("unknown", R"("a")") == R"("\"a\"")");
}

TEST_CASE("Harmony's channels are told apart") {
  const std::string next = "<|end|><|start|>assistant";
  const std::string thought = "<|channel|>analysis<|message|>Hm." + next;
  CHECK(parse("openai", thought + "<|channel|>final<|message|>Hi.") == "Hm.|Hi.");
  CHECK(
      parse("openai", thought + "<|channel|>commentary<|message|>Wait." + next +
                          "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}") ==
      "Hm.|Wait.|f {}");
  CHECK(parse("openai", "<|channel|>commentary to=python<|message|>1") == "1|");
  CHECK(parse("openai", thought + "<|channel|>fin") == "Hm.|");
  CHECK(parse("openai", " no header") == "| no header");
}

TEST_CASE("reasoning is split from the answer") {
  ReplySyntax syntax = syntax_of("", "qwen3");
  CHECK(parse(syntax, "\n<think>\na\n\nb\n</think>\n\n c </think>\n") == "a\n\nb| c </think>\n");
  CHECK(parse(syntax, "\nSay <think>.") == "|\nSay <think>.");
  CHECK(parse(syntax, "<think>a</thi") == "a</thi|");
  syntax.start = Start::kReasoning;
  CHECK(parse(syntax, "a</think>b") == "a|b");
  syntax.start = Start::kMidAnswer;
  CHECK(parse(syntax, "\n<think>") == "|\n<think>");
  CHECK(parse(syntax_of("", "mistral"), "[THINK]a[/THINK]b") == "a|b");
  CHECK(parse(syntax_of("", "gemma4"), "<|channel>thought\na\n<channel|>b") == "a|b");
  CHECK(parse(syntax_of("", "granite"), "<think>a</think> <response>b</response>") == "a|b");
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  CHECK(parse(syntax_of("hermes", "qwen3"), "<think>" + call + "</think>") == call + "|");
}

TEST_CASE("the tool choice and a response format limit what is a call") {
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  ReplySyntax syntax = syntax_of("hermes", "qwen3");
  syntax.choice.parallel = false;
  CHECK(parse(syntax, call + call) == "||f {}");
  syntax.formatted = true;
  CHECK(parse(syntax, "<think>a</think>\n" + call) == "a||f {}");
  CHECK(parse(syntax, "'" + call + "' ") == "|'" + call + "' ");
  syntax.formatted = false;
  syntax.choice.mode = Mode::kNone;
  CHECK(parse(syntax, call) == "|" + call);
}

TEST_CASE("only a format's own special tokens are asked for") {
  CHECK(syntax_of("deepseek_v32").needs_token("｜DSML｜"));
  CHECK(syntax_of("mistral").needs_token("[ARGS]"));
  CHECK(syntax_of("gemma4").needs_token(kGemmaQuote));
  for (const char* token : {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"}) {
    CHECK(syntax_of("", "openai_gptoss").needs_token(token));
  }
  CHECK_FALSE(syntax_of("hermes", "qwen3").needs_token("<|im_end|>"));
  CHECK_FALSE(syntax_of("", "qwen3").needs_token("<tool_call>"));
}

TEST_CASE("a jumble of markers parses the same however it is split") {
  std::mt19937 random(1);
  for (const ToolFormat& format : tool_formats()) {
    std::vector<std::string_view> words = format.markers();
    words.insert(words.end(), {format.name_close,
                               "<think>",
                               "</think>",
                               "<response>",
                               "</response>",
                               "\n",
                               " ",
                               "é",
                               "f",
                               "\"",
                               "\\",
                               "{",
                               "}",
                               "[",
                               "]",
                               ",",
                               ":",
                               "<",
                               R"({"name": "f",)",
                               R"("parameters":{)",
                               harmony::kChannel,
                               harmony::kMessage,
                               harmony::kEnd});
    const std::string call = written(format, {{"abcdefghi", "f", R"({"s": "a", "n": [1]})"}});
    ReplySyntax syntax = syntax_of(format.name, "granite");
    for (int round = 0; round < 30; ++round) {
      syntax.formatted = round % 4 == 0;
      std::string text = text::utf8::sanitize(call.substr(0, random() % (call.size() + 1)));
      for (int i = 0; i < 8; ++i) text += words[random() % words.size()];
      INFO(text);
      CHECK(test::same_however_split(syntax, text));
    }
  }
}

// Were anything held and scanned again, these would take hours.
TEST_CASE("a long reply is read once") {
  constexpr std::size_t kSize = 100'000;
  for (const std::string opening : {"", "a", "<function=", "<function=f><parameter=n>"}) {
    const std::string text = opening + std::string(kSize, ' ');
    const ReplySyntax syntax = syntax_of("qwen3_coder", "qwen3");
    CHECK(test::parse_pieces(syntax, test::pieces_of(text, 2)) ==
          test::parse_pieces(syntax, {text}));
  }
}

// A token for each byte, and some of the formats' markers as special ones.
text::Tokenizer byte_tokenizer() {
  std::string vocabulary;
  int id = 0;
  for (; id < 256; ++id) vocabulary += fmt::format(R"({}"<0x{:02X}>":{})", id ? "," : "", id, id);
  std::string added;
  for (const char* token : {"<tool_call>", "</tool_call>", "<think>", "</think>", "｜DSML｜",
                            "[TOOL_CALLS]", "[ARGS]", R"(<|\"|>)", "<|channel|>", "<|message|>",
                            "<|end|>", "<|start|>", "<|constrain|>", "<|python_tag|>"}) {
    added += fmt::format(R"({}{{"id":{},"content":"{}","special":true,"normalized":false}})",
                         added.empty() ? "" : ",", id++, token);
  }
  return text::Tokenizer::parse(
      fmt::format(R"({{"added_tokens":[{}],"decoder":{{"type":"ByteFallback"}},
                      "model":{{"type":"BPE","byte_fallback":true,"vocab":{{{}}},"merges":[]}}}})",
                  added, vocabulary),
      "tokenizer.json");
}

class Grammars {
 public:
  static constexpr std::string_view kStrictTools = R"([
    {"function": {"name": "f", "strict": true, "parameters": {"type": "object", "properties": {
      "s": {"type": "string", "maxLength": 2}, "n": {"type": "integer", "minimum": 1, "maximum": 9},
      "o": {"const": {"k": ["1"]}}}, "required": ["s", "n", "o"], "additionalProperties": false}}},
    {"function": {"name": "g"}}])";

  static ReplySyntax syntax(const ToolFormat& format, Mode mode) {
    ReplySyntax made = syntax_of(format.name, "qwen3");
    made.tools = test::tool_set(kStrictTools);
    made.choice = {.mode = mode, .name = "f"};
    return made;
  }

  grammar::Matcher matcher(const ReplySyntax& syntax) {
    std::optional<grammar::Description> answer;
    if (syntax.formatted) answer = grammar::literal("42");
    return grammar::Matcher(compiler_.compile(reply_grammar(syntax, answer).value()));
  }

  bool admits(const ReplySyntax& syntax, const std::string& text) {
    grammar::Matcher state = matcher(syntax);
    return std::ranges::all_of(tokenizer_.encode(text),
                               [&](TokenId id) { return state.accept(id); }) &&
           state.complete();
  }

  test::Walk walk(const ReplySyntax& syntax) {
    return test::walk(matcher(syntax), tokenizer_, random_, 600);
  }

 private:
  text::Tokenizer tokenizer_ = byte_tokenizer();
  grammar::Compiler compiler_{tokenizer_};
  std::mt19937 random_{1};
};

TEST_CASE("whatever the grammar lets a forced reply say is a valid call") {
  Grammars grammars;
  for (const ToolFormat& format : tool_formats()) {
    ReplySyntax syntax = Grammars::syntax(format, Mode::kNamed);
    int finished = 0;
    for (int round = 0; round < 6; ++round) {
      const test::Walk walk = grammars.walk(syntax);
      INFO(format.name << ": " << walk.text);
      REQUIRE_FALSE(walk.stuck);
      if (!walk.finished) continue;
      ++finished;
      const test::ParsedReply reply = test::parse_pieces(syntax, {walk.text});
      REQUIRE(reply.calls.size() == 1);
      CHECK((reply.made_calls && reply.text.empty() && reply.calls[0].first == "f"));
      const jinja::Value parsed = parse_arguments(reply.calls[0].second);
      const jinja::Dict& arguments = parsed.as_dict();
      REQUIRE(arguments.size() == 3);
      CHECK(text::utf8::length(arguments.value(0).as_bytes()) <= 2);
      CHECK((arguments.value(1).as_int() >= 1 && arguments.value(1).as_int() <= 9));
      CHECK(jinja::to_json(arguments.value(2)).view() == R"({"k": ["1"]})");
    }
    CHECK(finished > 0);
  }
}

TEST_CASE("the grammar follows the tool choice") {
  Grammars grammars;
  for (const ToolFormat& format : tool_formats()) {
    INFO(format.name);
    const ToolCall good{"abcdefghi", "f", R"({"s": "a", "n": 1, "o": {"k": ["1"]}})"};
    const ToolCall bad{"abcdefghi", "f", R"({"s": "a", "n": 0, "o": {"k": ["1"]}})"};
    const ToolCall other{"abcdefghi", "g", "{}"};
    const std::string thought = format.channels
                                    ? "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
                                    : "<think>\nHm.\n</think>\n\n";
    const std::string told = format.channels ? "<|channel|>final<|message|>" : "";
    const std::map<char, std::string> replies{
        {'f', written(format, {good})},        {'t', thought + written(format, {good})},
        {'x', written(format, {bad})},         {'g', written(format, {other})},
        {'2', written(format, {good, other})}, {'a', told + "Hi."},
        {'j', thought + told + "42"}};
    const auto admitted = [&](const ReplySyntax& syntax) {
      std::string letters;
      for (const auto& [letter, text] : replies) {
        if (grammars.admits(syntax, text)) letters += letter;
      }
      return letters;
    };
    const std::string two = format.bare || format.channels ? "" : "2";
    CHECK(admitted(Grammars::syntax(format, Mode::kNamed)) == "ft");
    ReplySyntax syntax = Grammars::syntax(format, Mode::kRequired);
    CHECK(admitted(syntax) == two + "fgt");
    syntax.choice.mode = Mode::kAuto;
    CHECK(admitted(syntax) == two + "afgjt");
    syntax.choice.parallel = false;
    syntax.formatted = true;
    CHECK(admitted(syntax) == "fgjt");
    if (!format.bare) CHECK(admitted(Grammars::syntax(format, Mode::kNone)) == "aj");
    CHECK_FALSE(reply_grammar(syntax_of(format.name), std::nullopt).has_value());
  }
}

TEST_CASE("a response format begins after the reasoning") {
  Grammars grammars;
  ReplySyntax syntax = syntax_of("", "qwen3");
  syntax.formatted = true;
  CHECK(grammars.admits(syntax, "42"));
  CHECK(grammars.admits(syntax, "<think>Hm.</think>42"));
  CHECK_FALSE(grammars.admits(syntax, "<think>42"));
  syntax.start = Start::kReasoning;
  CHECK(grammars.admits(syntax, "Hm.</think>\n\n42"));
  CHECK_FALSE(grammars.admits(syntax, "42"));
  syntax.start = Start::kAnswer;
  CHECK(grammars.admits(syntax, "42"));
  CHECK_FALSE(grammars.admits(syntax, "<think></think>42"));
}

TEST_CASE("only a strict tool's schema can fail a request") {
  Grammars grammars;
  const auto with_tool = [](std::string_view strict) {
    ReplySyntax syntax = syntax_of("hermes");
    syntax.choice.mode = Mode::kRequired;
    syntax.tools = test::tool_set(fmt::format(
        R"([{{"function": {{"name": "f", "strict": {}, "parameters": {{"properties": {{
            "a": {{"type": "array", "uniqueItems": true}}}}}}}}}}])",
        strict));
    return syntax;
  };
  CHECK_NOTHROW(grammars.matcher(with_tool("false")));
  CHECK_THROWS_WITH(grammars.matcher(with_tool("true")), ContainsSubstring("uniqueItems"));
}

}  // namespace
}  // namespace sluice::server
