// Templates disagree on the messages that they take: given the wrong shape, they raise, print
// Python's repr or silently drop text. A Dialect is the shape that one template wants.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/chat/conversation.h"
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
  ToolArguments tool_arguments = ToolArguments::kObject;
  std::string_view reasoning_key = "reasoning_content";
};

// The template's `messages`, with client text marked. `suffix` is added to the last one's content.
text::jinja::Value normalize(const std::vector<Message>& messages, const Dialect& dialect,
                             std::string_view suffix = {});

}  // namespace sluice::server
