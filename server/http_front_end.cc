#include "server/http_front_end.h"

#include "server/http/router.h"
#include "server/openai/errors.h"
#include "server/openai/routes.h"
#include "server/pipeline.h"

namespace sluice::server {
namespace {

http::Response health(const Pipeline& pipeline) {
  const char* trouble = "the engine has stopped";
  switch (pipeline.health()) {
    case Health::kServing: return {.body = R"({"status":"ok"})"};
    case Health::kDraining: trouble = "the server is shutting down"; break;
    case Health::kStalled: trouble = "requests are waiting and the engine is not advancing"; break;
    case Health::kStopped: break;
  }
  throw RequestError(Fault::kUnavailable, "", "{}", trouble);
}

http::Response metrics(Pipeline& pipeline) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = pipeline.render_metrics()};
}

http::Response version() { return {.body = R"({"version":")" SLUICE_VERSION R"("})"}; }

}  // namespace

std::unique_ptr<http::Server> serve_http(Pipeline& pipeline, const http::ServerOptions& options) {
  using http::Request;
  constexpr http::RunOn kAtOnce = http::RunOn::kIoThread;
  http::Router router(openai::error_body);
  router.add({"GET", "/health", kAtOnce, [&pipeline](const Request&) { return health(pipeline); }});
  router.add(
      {"GET", "/metrics", kAtOnce, [&pipeline](const Request&) { return metrics(pipeline); }});
  router.add({"GET", "/version", kAtOnce, [](const Request&) { return version(); }});
  openai::add_routes(router, pipeline);
  return std::make_unique<http::Server>(options, std::move(router), pipeline.workers());
}

}  // namespace sluice::server
