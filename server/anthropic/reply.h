#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/generated_reply.h"

namespace sluice::server::anthropic {

// `max_tokens` is what the client asked for. `generation` must outlive the layout.
std::unique_ptr<http::ReplyLayout> message_layout(std::string_view request_id, std::string model,
                                                  std::int64_t max_tokens,
                                                  const Generation& generation);

// {"type": "error", "error": {"type", "message"}}
std::string error_body(const RequestError& error);

}  // namespace sluice::server::anthropic
