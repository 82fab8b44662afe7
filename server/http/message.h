// What a route sees of HTTP. Nothing here depends on Beast or Asio.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "scheduler/request.h"

namespace sluice::server::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;
  std::string path;  // percent-decoded, without the query
  std::string body;
  std::string id;  // the client's x-request-id if that is safe to repeat, or else a random one
  std::string trace_id;
  scheduler::TenantId tenant = 0;
  std::chrono::steady_clock::time_point arrival;

  // Has the connection look again at the route's EventStream or PendingResponse. It is cheap, and
  // safe from any thread at any time.
  std::function<void()> wake;
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  Headers headers;
  std::string body;
};

// A 200 reply of server-sent events. It is destroyed early if the client goes away.
class EventStream {
 public:
  virtual ~EventStream() = default;

  // Appends the events that are ready, and returns whether the stream has ended. Runs on the I/O
  // thread, and only once the client has taken all earlier events.
  virtual bool poll(std::string& events) = 0;

  // The stream has long been silent, and the client may give up. Appends an event that says nothing
  // new, if the protocol has one.
  virtual void ping(std::string& /*events*/) {}
};

// A response that takes time to make. It is destroyed early if the client goes away.
class PendingResponse {
 public:
  virtual ~PendingResponse() = default;

  // Returns whether finish() may be called. Runs on the I/O thread.
  virtual bool poll() = 0;

  // Runs on a worker.
  virtual Response finish() = 0;
};

using Reply =
    std::variant<Response, std::unique_ptr<EventStream>, std::unique_ptr<PendingResponse>>;

}  // namespace sluice::server::http
