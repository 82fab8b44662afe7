#pragma once

#include <optional>

#include "server/chat/reply_syntax.h"
#include "text/grammar/description.h"

namespace sluice::server {

// What a whole reply must look like: its reasoning, then calls or an answer. `answer` is the
// client's response format, if it has one. Returns nothing if the reply is free.
std::optional<text::grammar::Description> reply_grammar(
    const ReplySyntax& syntax, std::optional<text::grammar::Description> answer);

}  // namespace sluice::server
