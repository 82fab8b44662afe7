#pragma once

#include "server/http/message.h"
#include "server/openai/reply_writer.h"

namespace sluice::server {
class Pipeline;
}

namespace sluice::server::openai {

// Answers /v1/chat/completions or /v1/completions. A bad request throws, before any stream starts.
http::Reply generate(Api api, Pipeline& pipeline, const http::Request& request);

}  // namespace sluice::server::openai
