#pragma once

#include "server/http/router.h"

namespace sluice::server {
class Pipeline;
}

namespace sluice::server::openai {

// OpenAI's generation and model routes, and vLLM's tokenizer routes. `pipeline` must outlive them.
void add_routes(http::Router& router, Pipeline& pipeline);

}  // namespace sluice::server::openai
