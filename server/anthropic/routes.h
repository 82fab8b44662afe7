#pragma once

#include "server/http/router.h"

namespace sluice::server {
class Pipeline;
}

namespace sluice::server::anthropic {

inline constexpr const char* kPath = "/v1/messages";  // every route starts with it

// Anthropic's Messages API. `pipeline` must outlive the routes.
void add_routes(http::Router& router, Pipeline& pipeline);

}  // namespace sluice::server::anthropic
