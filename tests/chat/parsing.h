// Drives a ReplyParser, for the tests, the probe and the fuzzer.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "server/chat/reply_parser.h"
#include "server/chat/tool_set.h"
#include "text/jinja/json.h"
#include "text/utf8.h"

namespace sluice::test {

struct ParsedReply {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;  // names and arguments
  bool made_calls = false;

  bool operator==(const ParsedReply&) const = default;

  // Checks what server/reply.h promises of the calls in a delta.
  void add(const server::Delta& delta) {
    reasoning += delta.reasoning;
    text += delta.text;
    for (const server::ToolCallDelta& call : delta.tool_calls) {
      const bool first = call.index == std::ssize(calls);
      SLUICE_CHECK(first || (call.index + 1 == std::ssize(calls) && &call == &delta.tool_calls[0]));
      SLUICE_CHECK(call.id.empty() != first && call.name.empty() != first);
      if (first) calls.emplace_back(call.name, "");
      calls.back().second += call.arguments;
    }
  }
};

inline std::shared_ptr<const server::ToolSet> tool_set(std::string_view json) {
  return std::make_shared<const server::ToolSet>(
      text::jinja::parse_json(json, text::jinja::Origin::kClient));
}

inline ParsedReply parse_pieces(const server::ReplySyntax& syntax,
                                const std::vector<std::string_view>& pieces) {
  server::ReplyParser parser(syntax, 1);
  ParsedReply reply;
  bool whole_characters = true;
  for (const std::string_view piece : pieces) {
    server::Delta delta;
    parser.push(piece, delta);
    reply.add(delta);
    whole_characters = whole_characters && text::utf8::is_valid(piece);
    if (!whole_characters) continue;
    SLUICE_CHECK(text::utf8::is_valid(delta.reasoning) && text::utf8::is_valid(delta.text));
    for (const auto& call : delta.tool_calls) SLUICE_CHECK(text::utf8::is_valid(call.arguments));
  }
  server::Delta last;
  parser.finish(last);
  reply.add(last);
  reply.made_calls = parser.made_calls();
  return reply;
}

inline std::vector<std::string_view> pieces_of(std::string_view text, std::size_t size) {
  std::vector<std::string_view> pieces;
  for (std::size_t at = 0; at < text.size(); at += size) pieces.push_back(text.substr(at, size));
  return pieces;
}

// Whether it parses the same whole, a byte at a time, and cut in two at every byte.
inline bool same_however_split(const server::ReplySyntax& syntax, std::string_view text) {
  const ParsedReply whole = parse_pieces(syntax, {text});
  for (std::size_t cut = 1; cut < text.size(); ++cut) {
    if (parse_pieces(syntax, {text.substr(0, cut), text.substr(cut)}) != whole) return false;
  }
  return parse_pieces(syntax, pieces_of(text, 1)) == whole;
}

}  // namespace sluice::test
