// The HTTP face of a pipeline: the OpenAI routes, /health and /metrics.
#pragma once

#include <memory>

#include "server/http/server.h"

namespace sluice::server {

class Pipeline;

// Listens until the result is destroyed, which must be before `pipeline` is. Throws Error if the
// address cannot be bound.
std::unique_ptr<http::Server> serve_http(Pipeline& pipeline, const http::ServerOptions& options);

}  // namespace sluice::server
