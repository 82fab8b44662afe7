#include "server/http/router.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "server/access/denials.h"
#include "server/excerpt.h"

namespace sluice::server::http {
namespace {

bool matches(std::string_view pattern, std::string_view path) {
  if (!pattern.ends_with('*')) return path == pattern;
  pattern.remove_suffix(1);
  return path.starts_with(pattern);
}

int status_of(Fault fault) {
  switch (fault) {
    case Fault::kInvalid:
    case Fault::kContextOverflow: return 400;
    case Fault::kNotFound: return 404;
    case Fault::kOverloaded: return 429;
    case Fault::kUnavailable: return 503;
    case Fault::kInternal: break;
  }
  return 500;
}

}  // namespace

Router::Router(ErrorWriter write_error) { set_error_writer("", std::move(write_error)); }

void Router::add(Route route) { routes_.push_back(std::move(route)); }

void Router::set_error_writer(std::string prefix, ErrorWriter write_error) {
  error_writers_.emplace_back(std::move(prefix), std::move(write_error));
}

Route Router::find(const Request& request) const {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  std::string allowed;
  for (const Route& route : routes_) {
    if (!matches(route.path, request.path)) continue;
    if (route.method == method) return route;
    allowed += allowed.empty() ? "" : ", ";
    allowed += route.method == "GET" ? "GET, HEAD" : route.method;
  }
  const auto refuse = [this, allowed](const Request& unmatched) -> Reply {
    const std::string path = excerpt(unmatched.path);
    if (allowed.empty()) throw RequestError(Fault::kNotFound, "", "there is no route {}", path);
    Response response =
        refusal(unmatched, 405,
                fmt::format("{} takes {}, not {}", path, allowed, excerpt(unmatched.method)));
    response.headers.emplace_back("Allow", allowed);
    return response;
  };
  return {.thread = RunOn::kIoThread, .handler = refuse};
}

Response Router::refusal(const Request& request, const std::exception& error) const {
  const auto* cause = dynamic_cast<const RequestError*>(&error);
  if (cause == nullptr) return refusal(request, as_request_error(error));
  Response response{.status = status_of(cause->fault()), .body = error_body(request, *cause)};
  if (is<Unauthenticated>(*cause)) {
    response.status = 401;
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  }
  if (const auto delay = retry_delay(*cause)) {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(*delay);
    response.headers.emplace_back("Retry-After", std::to_string(seconds.count()));
  }
  return response;
}

Response Router::refusal(const Request& request, int status, std::string_view message) const {
  return {.status = status,
          .body = error_body(request, RequestError(Fault::kInvalid, "", "{}", message))};
}

std::string Router::error_body(const Request& request, const RequestError& error) const {
  const auto writer =
      std::find_if(error_writers_.rbegin(), error_writers_.rend(),
                   [&](const auto& entry) { return request.path.starts_with(entry.first); });
  return writer->second(error);
}

RequestError as_request_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const RequestError*>(&error)) return *known;
  log::error("a request failed unexpectedly: {}", error.what());
  return {Fault::kInternal, "", "internal error; see the server's log"};
}

}  // namespace sluice::server::http
