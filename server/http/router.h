#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "server/http/message.h"

namespace sluice::server::http {

enum class RunOn : std::uint8_t {
  kIoThread,  // for handlers that take microseconds, and must answer even when workers are busy
  kWorker,
};

// The last two are exempt from the limits on keys and on connections.
enum class Audience : std::uint8_t {
  kKeyHolders,
  kMonitors,  // who need a key only under ListenOptions::monitors_need_key
  kAnyone,
};

struct Route {
  std::string method;  // a GET route also answers HEAD
  std::string path;    // a final * matches any rest
  RunOn thread = RunOn::kWorker;
  std::function<Reply(const Request&)> handler;  // may throw
  Audience audience = Audience::kKeyHolders;
};

class Router {
 public:
  using ErrorWriter = std::function<std::string(const RequestError&)>;

  // `write_error` makes the JSON body of every refusal, the transport's own included.
  explicit Router(ErrorWriter write_error);

  void add(Route route);

  // Gives refusals another protocol's shape on paths that start with `prefix`, routed or not.
  void set_error_writer(std::string prefix, ErrorWriter write_error);

  // If nothing matches, a route that answers 404 or 405.
  Route find(const Request& request) const;

  // With the status that goes with the error's fault.
  Response refusal(const Request& request, const std::exception& error) const;
  Response refusal(const Request& request, int status, std::string_view message) const;

 private:
  std::string error_body(const Request& request, const RequestError& error) const;

  std::vector<std::pair<std::string, ErrorWriter>> error_writers_;  // the last that matches wins
  std::vector<Route> routes_;
};

// Any exception but a RequestError is a bug. It is logged, and the client gets no details.
RequestError as_request_error(const std::exception& error);

}  // namespace sluice::server::http
