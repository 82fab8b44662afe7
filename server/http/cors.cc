#include "server/http/cors.h"

#include <algorithm>

#include "base/ascii.h"

namespace sluice::server::http {
namespace {

bool lists(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed, [&](const std::string& entry) {
    return entry == "*" || equal_ignoring_case(entry, name);
  });
}

bool allows_headers(const std::vector<std::string>& allowed, std::string_view names) {
  while (!allowed.empty() && !names.empty()) {
    const std::string_view name = names.substr(0, names.find_first_of(", \t"));
    // No JSON can be sent without a Content-Type.
    if (!name.empty() && !lists(allowed, name) && !lists({"content-type"}, name)) return false;
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return true;
}

}  // namespace

Headers Cors::reply_headers(std::string_view origin) const {
  if (origins.empty()) return {};
  Headers added = {{"Vary", "Origin"}};
  if (origin.empty() || !lists(origins, origin)) return added;
  added.emplace_back("Access-Control-Allow-Origin", lists(origins, "*") ? "*" : origin);
  added.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
  if (credentials) added.emplace_back("Access-Control-Allow-Credentials", "true");
  return added;
}

// Names are repeated back, because to a browser "*" does not cover Authorization.
std::optional<Headers> Cors::approve(const Preflight& preflight) const {
  const bool allowed = lists(origins, preflight.origin) &&
                       (methods.empty() || lists(methods, preflight.method)) &&
                       allows_headers(headers, preflight.headers);
  if (!allowed) return std::nullopt;
  Headers added = {{"Access-Control-Max-Age", "600"}};
  added.emplace_back("Access-Control-Allow-Methods", preflight.method);
  if (!preflight.headers.empty()) {
    added.emplace_back("Access-Control-Allow-Headers", preflight.headers);
  }
  return added;
}

}  // namespace sluice::server::http
