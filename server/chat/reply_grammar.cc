#include "server/chat/reply_grammar.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "server/chat/tool_set.h"
#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace grammar = text::grammar;
using grammar::choice;
using grammar::Description;
using grammar::literal;
using grammar::sequence;
using Body = ToolFormat::Body;
using Mode = ToolChoice::Mode;
using Start = ReplySyntax::Start;

template <class... Parts>
Description markup(Parts... parts) {
  std::string text;
  (text.append(parts), ...);
  return text.empty() ? sequence({}) : grammar::marker(std::move(text));
}

Description text_without(const std::vector<std::string_view>& markers) {
  return grammar::text_without({markers.begin(), markers.end()});
}

Description pattern(std::string text) { return grammar::regex({.text = std::move(text)}); }

// Templates differ in how many lines they break between the parts of a reply.
Description gap() { return grammar::repeat(literal("\n"), 0, 2); }

Description next_message() { return markup(harmony::kEnd, harmony::kStart); }

// A tool that is neither strict nor forced is held to no schema, so that none can fail the request.
Description arguments(const ReplySyntax& syntax, const Tool& tool) {
  grammar::Source schema{
      .text = R"({"type": "object"})",
      .field = fmt::format("tools[{}].function.parameters", &tool - syntax.tools->all().data()),
      .strict = tool.strict};
  if (tool.strict || syntax.must_call()) {
    schema.text = tool.parameters.truthy() ? text::jinja::to_json(tool.parameters).view()
                                           : R"({"type": "object", "additionalProperties": false})";
  }
  const Body body = syntax.calls->body;
  if (body != Body::kTags) {
    return grammar::json_object(std::move(schema),
                                std::string(body == Body::kGemma ? kGemmaQuote : ""));
  }
  const ParameterTags& tags = syntax.calls->tags;
  const std::string_view other = tags.json_key_close.empty() ? tags.key_close : tags.json_key_close;
  return grammar::parameters(std::move(schema),
                             {.before_key = std::string(tags.key_open),
                              .before_string = std::string(tags.key_close).append(tags.value_open),
                              .before_other = std::string(other).append(tags.value_open),
                              .after_value = std::string(tags.value_close)});
}

// What stands between `call_open` and the arguments.
Description call_head(const ToolFormat& format, const std::string& name) {
  if (format.body == Body::kEnvelope) {
    return literal(fmt::format(R"({{"name": "{}", "{}": )", name, format.arguments_key));
  }
  Description head = sequence({markup(format.name_open), literal(name),
                               format.numbered ? pattern(":[0-9]{1,6}") : sequence({}),
                               markup(format.name_close)});
  if (!format.channels) return head;
  // The template names the recipient before the channel, and the model mostly after it.
  return choice({std::move(head),
                 sequence({markup(harmony::kChannel, "commentary", format.name_open), literal(name),
                           markup(" ", harmony::kConstrain, "json", harmony::kMessage)})});
}

Description call(const ReplySyntax& syntax) {
  const ToolFormat& format = *syntax.calls;
  std::vector<Description> bodies;
  for (const Tool& tool : syntax.tools->all()) {
    if (syntax.choice.mode == Mode::kNamed && tool.name != syntax.choice.name) continue;
    bodies.push_back(sequence({call_head(format, tool.name), arguments(syntax, tool)}));
  }
  return sequence({markup(format.call_open), choice(std::move(bodies)),
                   format.with_id ? pattern(R"((, "id": "[A-Za-z0-9]{9}")?)") : sequence({}),
                   markup(format.body == Body::kEnvelope ? "}" : "", format.arguments_close,
                          format.call_close)});
}

Description calls(const ReplySyntax& syntax) {
  const ToolFormat& format = *syntax.calls;
  Description all = call(syntax);
  if (syntax.choice.parallel && syntax.choice.mode != Mode::kNamed && !format.bare &&
      !format.channels) {
    // The parser does without separators, and an optional one saves compiling each schema twice.
    if (!format.separator.empty()) {
      all = sequence({std::move(all), grammar::optional(markup(format.separator))});
    }
    all = grammar::repeat(std::move(all), 1);
  }
  if (format.bare) return sequence({grammar::optional(markup(format.open)), std::move(all)});
  return sequence({markup(format.open, format.listed ? "[" : ""), std::move(all),
                   markup(format.listed ? "]" : "", format.close)});
}

// An answer of any text, which calls may follow.
Description free_answer(const ReplySyntax& syntax) {
  Description text = text_without(syntax.calls->triggers());
  if (!syntax.may_call() || syntax.calls->channels) return text;
  if (!syntax.calls->bare) return sequence({std::move(text), grammar::optional(calls(syntax))});
  if (syntax.start == Start::kMidAnswer) return text;
  return choice({calls(syntax), sequence({pattern(R"([^{\s])"), std::move(text)})});
}

Description plain_body(const ReplySyntax& syntax, std::optional<Description> answer) {
  if (!answer && !syntax.must_call()) return free_answer(syntax);
  if (!syntax.may_call() || syntax.calls->channels) return std::move(*answer);
  Description called = sequence({gap(), calls(syntax)});
  return syntax.must_call() ? called : choice({std::move(called), std::move(*answer)});
}

Description harmony_body(const ReplySyntax& syntax, std::optional<Description> answer) {
  using harmony::kChannel;
  using harmony::kMessage;
  const bool callable = syntax.may_call() && syntax.calls->channels;
  const bool begun = syntax.start == Start::kMidAnswer;
  if (callable && syntax.must_call()) {
    return begun ? sequence({next_message(), calls(syntax)}) : calls(syntax);
  }
  const bool formatted = answer.has_value();
  Description told = plain_body(syntax, std::move(answer));
  if (begun) return told;
  told = sequence({markup(kChannel, "final"),
                   grammar::optional(markup(" ", harmony::kConstrain, "json")), markup(kMessage),
                   std::move(told)});
  if (!callable) return told;
  if (formatted) return choice({calls(syntax), std::move(told)});
  Description preamble = sequence(
      {markup(kChannel, "commentary", kMessage), text_without({harmony::kEnd}), next_message()});
  return sequence(
      {grammar::optional(std::move(preamble)), choice({calls(syntax), std::move(told)})});
}

Description reasoning(const ReplySyntax& syntax) {
  if (syntax.start == Start::kAnswer || syntax.start == Start::kMidAnswer) return sequence({});
  const ReasoningFormat& format = *syntax.reasoning;
  Description rest =
      sequence({text_without({format.close}),
                format.channels ? next_message() : sequence({markup(format.close), gap()})});
  if (syntax.start == Start::kReasoning) return rest;
  return grammar::optional(
      sequence({format.channels ? sequence({}) : gap(), markup(format.open), std::move(rest)}));
}

bool tools_need_grammar(const ReplySyntax& syntax) {
  if (syntax.calls == nullptr) return false;
  // A bare call has no marker to forbid.
  if (syntax.choice.mode == Mode::kNone) return !syntax.calls->bare;
  return syntax.must_call() || std::ranges::any_of(syntax.tools->all(), &Tool::strict);
}

}  // namespace

std::optional<Description> reply_grammar(const ReplySyntax& syntax,
                                         std::optional<Description> answer) {
  if (!answer && !tools_need_grammar(syntax)) return std::nullopt;
  if (syntax.is_plain() && answer) return answer;
  const bool channels = syntax.reasoning != nullptr && syntax.reasoning->channels;
  return sequence({reasoning(syntax), channels ? harmony_body(syntax, std::move(answer))
                                               : plain_body(syntax, std::move(answer))});
}

}  // namespace sluice::server
