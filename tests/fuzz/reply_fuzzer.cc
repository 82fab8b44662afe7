// The input is four bytes that choose the formats, the start and how much of a good call opens the
// reply, and then the rest of the reply.
#include "server/chat/call_writer.h"
#include "tests/chat/parsing.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::test {
namespace {

// A fuzzer would rarely spell a marker, so control bytes stand for them.
std::string with_markers(std::string_view text, const server::ReplySyntax& syntax) {
  std::vector<std::string_view> markers = syntax.calls->markers();
  markers.insert(markers.end(), {syntax.reasoning->open, syntax.reasoning->close,
                                 syntax.reasoning->answer_open, syntax.reasoning->answer_close,
                                 server::harmony::kChannel, server::harmony::kMessage});
  std::string expanded;
  for (const char& byte : text) {
    expanded +=
        byte > '\r' && byte < ' ' ? markers[byte % markers.size()] : std::string_view(&byte, 1);
  }
  return expanded;
}

}  // namespace

void fuzz(std::string_view input) {
  static const auto tools = tool_set(R"([{"function": {"name": "f", "parameters": {"properties": {
    "s": {"type": "string"}, "n": {"type": ["integer", "string"]}}}}}])");
  if (input.size() < 4) return;
  const auto byte = [&](int i) { return static_cast<unsigned char>(input[i]); };
  const server::ReplySyntax syntax{
      .reasoning = &server::reasoning_formats()[byte(0) % server::reasoning_formats().size()],
      .start = static_cast<server::ReplySyntax::Start>(byte(2) % 4),
      .calls = &server::tool_formats()[byte(1) % server::tool_formats().size()],
      .tools = tools,
      .choice = {.parallel = (byte(2) & 4U) == 0},
      .formatted = (byte(2) & 8U) != 0};
  const server::ToolCall call{"abcdefghi", "f", R"({"s": "a", "n": 1, "o": {"k": ["b"]}})"};
  const std::string opening(write_calls(*syntax.calls, {&call, 1}).view().substr(0, byte(3)));
  const std::string reply = text::utf8::sanitize(opening + with_markers(input.substr(4), syntax));
  const ParsedReply whole = parse_pieces(syntax, {reply});
  for (const std::size_t size : {1, 7}) {
    SLUICE_CHECK(parse_pieces(syntax, pieces_of(reply, size)) == whole);
  }
}

}  // namespace sluice::test
