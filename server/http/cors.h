// Which web pages may call the server from a browser.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"

namespace sluice::server::http {

// Each list may hold "*".
struct Cors {
  std::vector<std::string> origins;  // empty turns CORS off
  std::vector<std::string> methods;  // empty allows all
  std::vector<std::string> headers;  // empty allows all
  bool credentials = false;

  // What a browser asks before it sends a request.
  struct Preflight {
    std::string_view origin;
    std::string_view method;
    std::string_view headers;  // between commas
  };

  // For every reply to a request with this Origin header, which may be empty.
  Headers reply_headers(std::string_view origin) const;

  // What to add to those for a preflight. Nothing if the request is not allowed.
  std::optional<Headers> approve(const Preflight& preflight) const;
};

}  // namespace sluice::server::http
