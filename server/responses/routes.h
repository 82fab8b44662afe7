#pragma once

#include "server/http/router.h"

namespace sluice::server {
class Pipeline;
}

namespace sluice::server::responses {

// OpenAI's Responses API, without stored state. `pipeline` must outlive the routes.
void add_routes(http::Router& router, Pipeline& pipeline);

}  // namespace sluice::server::responses
