#pragma once

#include <string_view>

#include "server/chat/dialect.h"
#include "text/jinja/template.h"

namespace sluice::server {

// Learns a template's dialect by rendering small chats and looking for their words in the result.
// `variables` are those that every render gets.
Dialect probe_dialect(const text::jinja::Template& chat_template, std::string_view source,
                      const text::jinja::Dict& variables);

}  // namespace sluice::server
