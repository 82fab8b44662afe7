// How each family of models spells reasoning and tool calls. The parser, the grammar and the writer
// all read these tables, so a new family is usually one more row in formats.cc.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace sluice::server {

//   open REASONING close [answer_open] ANSWER [answer_close]
struct ReasoningFormat {
  std::string_view parsers;  // its values of --reasoning-parser, separated by spaces
  std::string_view sign;     // what marks a template's source as using it
  std::string_view open;
  std::string_view close;
  std::string_view answer_open;
  std::string_view answer_close;
  // Harmony: a reply is a series of messages, each with a header that names its channel.
  bool channels = false;
};

//   key_open KEY key_close value_open VALUE value_close
struct ParameterTags {
  std::string_view key_open;
  std::string_view key_close;
  std::string_view json_key_close;  // if a value that is no string is announced as such
  std::string_view value_open;
  std::string_view value_close;
};

//   open CALL separator CALL ... close, where a CALL is
//   call_open name_open NAME name_close ARGUMENTS arguments_close call_close
// The markers hold the whitespace that the template writes. The parser does not insist on it.
struct ToolFormat {
  enum class Body : std::uint8_t {
    kEnvelope,  // {"name": NAME, "arguments": {...}} takes the place of name and arguments
    kJson,
    kTags,
    kGemma,  // like JSON, with bare keys and a special token for a quote
  };

  std::string_view name;
  std::string_view parsers;  // its values of --tool-call-parser, separated by spaces
  Body body = Body::kJson;

  std::string_view open;
  std::string_view call_open;
  std::string_view name_open;
  std::string_view name_close;
  std::string_view arguments_close;
  std::string_view call_close;
  std::string_view separator;
  std::string_view close;

  ParameterTags tags;
  std::string_view arguments_key = "arguments";  // of an envelope

  bool listed = false;    // the calls stand in a JSON array
  bool bare = false;      // `open` is optional, so only a reply that begins with a call is one
  bool numbered = false;  // the name ends in a colon and the call's number, and is also its id
  bool with_id = false;   // the envelope may end with an id of nine characters
  bool channels = false;  // the name stands in a Harmony header

  // The markers that turn free text into calls.
  std::vector<std::string_view> triggers() const;
  // All that a reader of calls looks for.
  std::vector<std::string_view> markers() const;
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

namespace harmony {
inline constexpr std::string_view kStart = "<|start|>assistant";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
}  // namespace harmony

// Each in the order in which a template is tried against them.
std::span<const ToolFormat> tool_formats();
std::span<const ReasoningFormat> reasoning_formats();

// For a template that knows no tools, or spells calls in a way that no format does.
const ToolFormat& generic_tool_format();

// What the flag's value selects: `recognized`, which may be null, if it goes by that name too.
// They throw an Error that lists the known names.
const ToolFormat& named_tool_format(std::string_view parser, const ToolFormat* recognized);
const ReasoningFormat& named_reasoning_format(std::string_view parser);

}  // namespace sluice::server
