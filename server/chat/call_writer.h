// Spells tool calls, and the instructions for making them, where a template does not.
#pragma once

#include <span>
#include <string_view>

#include "server/chat/conversation.h"
#include "server/chat/formats.h"
#include "text/jinja/value.h"

namespace sluice::server {

// Undefined unless the text is an object, or stands for an empty one.
text::jinja::Value parse_arguments(std::string_view json);

// The calls as a model would write them.
text::jinja::Text write_calls(const ToolFormat& format, std::span<const ToolCall> calls);

// A system message that lists `tools` and shows how to call one.
text::jinja::Text write_instructions(const ToolFormat& format, const text::jinja::Value& tools);

}  // namespace sluice::server
