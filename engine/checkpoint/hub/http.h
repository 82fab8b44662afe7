#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "engine/checkpoint/hub/settings.h"

namespace sluice::engine::hub {

// A failure that may pass: no connection, a cut, a stall, or a server that is busy or broken.
class TransientError : public Error {
 public:
  using Error::Error;

  std::chrono::seconds retry_after{0};  // if the server asked for a pause
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // an absolute URL, or empty

  bool ok() const { return status >= 200 && status < 300; }
  std::string header(const std::string& name) const;
  std::optional<std::uint64_t> number(const std::string& name) const;
};

struct Request {
  std::string url;
  std::uint64_t offset = 0;  // where to start in the body; the server may ignore it
  // Gets the body of a 2xx response in parts, and may throw. Without it the request is a HEAD.
  std::function<void(const Response&, std::string_view part)> on_body;
  // Sees each response, and returns true if a redirect need not be followed.
  std::function<bool(const Response&)> is_enough;
};

// Requests over libcurl, one at a time, reusing connections. The token goes only to the endpoint's
// own scheme, host and port, wherever a redirect leads.
class HttpClient {
 public:
  explicit HttpClient(Settings settings);

  // Follows redirects and returns the last response. Throws TransientError for what is worth
  // another try, statuses 408, 429 and 5xx included.
  Response send(const Request& request);

  // The endpoint without path or password, for messages.
  const std::string& origin() const { return origin_; }

 private:
  Response send_once(const std::string& url, const Request& request);

  Settings settings_;
  std::string origin_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string escape(std::string_view text, std::string_view keep = "");

}  // namespace sluice::engine::hub
