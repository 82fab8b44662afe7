// From a request's JSON to the pipeline's request. Unknown fields are ignored and null means
// absent, but a known field that would change the answer and is not supported is refused.
#pragma once

#include <optional>
#include <string>

#include "server/json/reader.h"
#include "server/request.h"

namespace sluice::server::openai {

// How the client wants the reply laid out.
struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  bool echo = false;
  // How many alternatives each list shows. The pipeline may have been asked for more.
  std::optional<std::int64_t> logprobs;
  std::optional<std::int64_t> prompt_logprobs;
};

struct ParsedRequest {
  GenerationRequest generation;
  ReplyOptions reply;
};

ParsedRequest parse_chat_request(const json::Value& body);
ParsedRequest parse_completion_request(const json::Value& body);

// The messages and the fields that steer the chat template.
Conversation parse_conversation(const json::Value& body);

// For a field that is not supported.
void refuse_if_used(const json::Value& field);

}  // namespace sluice::server::openai
