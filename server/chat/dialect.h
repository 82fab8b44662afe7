// Templates disagree on the messages that they take: given the wrong shape, they raise, print
// Python's repr or silently drop text. A Dialect is the shape that one template wants.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/chat/conversation.h"
#include "server/chat/formats.h"
#include "text/jinja/value.h"

namespace sluice::server {

// The defaults pass every message through as it is.
struct Dialect {
  enum class ToolArguments : std::uint8_t {
    kObject,        // text that is no JSON object is wrapped in one
    kObjectOrText,  // text that is no JSON object stays text
    kText,
  };

  // Whether the template renders such a message, and a later one where it stands.
  bool first_system = true;
  bool first_developer = true;
  bool later_system = true;
  bool later_developer = true;
  bool tool_results = true;

  bool content_as_parts = false;
  bool null_beside_calls = false;  // or else an empty string
  bool nine_character_ids = false;
  bool numbered_ids = false;  // functions.NAME:NUMBER
  bool one_call_per_turn = false;
  ToolArguments tool_arguments = ToolArguments::kObject;
  bool complete_tools = false;  // each needs a description and parameters

  std::string_view reasoning_key = "reasoning_content";
  bool reasoning_as_part = false;
  bool text_in_reasoning = false;  // beside calls, it takes only one of the two

  bool shows_tools = true;
  bool shows_calls = true;
  const ToolFormat* tool_format = nullptr;  // each null if none was recognized
  const ReasoningFormat* reasoning_format = nullptr;
};

// What is written into the messages' text, because the template cannot be left to do it.
struct Additions {
  text::jinja::Text instructions;     // after the opening system message
  const ToolFormat* calls = nullptr;  // if set, the assistant's calls, in this format
  std::string_view suffix;            // after the last message
};

// The template's `messages`, with client text marked.
text::jinja::Value normalize(const std::vector<Message>& messages, const Dialect& dialect,
                             const Additions& additions = {});

// The template's `tools`, from a list that a ToolSet accepts.
text::jinja::Value normalize_tools(const text::jinja::Value& tools, const Dialect& dialect);

}  // namespace sluice::server
