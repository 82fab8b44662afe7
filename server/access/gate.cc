#include "server/access/gate.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "base/ascii.h"
#include "server/access/denials.h"

namespace sluice::server {
namespace {

constexpr Gate::Clock::duration kMinute = std::chrono::minutes(1);

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::size_t start = authorization.find_first_not_of(' ', kScheme.size());
  if (start == authorization.npos) return {};
  const bool is_bearer = equal_ignoring_case(authorization.substr(0, kScheme.size()), kScheme);
  return is_bearer ? authorization.substr(start) : std::string_view();
}

}  // namespace

Gate::Gate(std::span<const std::string> keys, KeyLimits limits)
    : limits_(limits), accounts_(std::max<std::size_t>(keys.size(), 1)) {
  for (const std::string& key : keys) keys_.push_back(digest_of(key));
}

std::string Gate::name_of(TenantId tenant) const {
  return keys_.empty() ? "" : fmt::format("key-{}", tenant + 1);
}

std::optional<TenantId> Gate::find(const Credentials& credentials) const {
  if (keys_.empty()) return 0;
  const std::optional<TenantId> bearer = match(bearer_token(credentials.authorization));
  return bearer ? bearer : match(credentials.x_api_key);
}

TenantId Gate::identify(const Credentials& credentials) const {
  if (const std::optional<TenantId> tenant = find(credentials)) return *tenant;
  const bool sent =
      !bearer_token(credentials.authorization).empty() || !credentials.x_api_key.empty();
  throw Unauthenticated(sent ? "the API key is not valid"
                             : "an API key is required; send 'Authorization: Bearer KEY'");
}

Quota::Place Gate::admit(TenantId tenant, Clock::time_point now) {
  Account& account = accounts_.at(tenant);
  Quota::Place place = account.in_progress.take(limits_.concurrent_requests);
  if (!place) {
    throw RateLimited(kUsualRetryDelay,
                      fmt::format("this API key is at its limit of {} concurrent requests",
                                  limits_.concurrent_requests));
  }
  if (limits_.requests_per_minute) charge(account, *limits_.requests_per_minute, now);
  return place;
}

// Digests have one length, so comparing them does not give away a key's.
Gate::Digest Gate::digest_of(std::string_view key) {
  Digest digest{};
  const auto* bytes = reinterpret_cast<const unsigned char*>(key.data());
  SLUICE_CHECK(::SHA256(bytes, key.size(), digest.data()) != nullptr);
  return digest;
}

std::optional<TenantId> Gate::match(std::string_view key) const {
  if (key.empty()) return std::nullopt;
  const Digest offered = digest_of(key);
  std::optional<TenantId> found;
  for (TenantId tenant = 0; tenant < std::ssize(keys_); ++tenant) {
    if (::CRYPTO_memcmp(offered.data(), keys_[tenant].data(), offered.size()) == 0) found = tenant;
  }
  return found;
}

void Gate::charge(Account& account, int per_minute, Clock::time_point now) {
  const std::lock_guard lock(rate_mutex_);
  const Clock::time_point until = std::max(account.paid_until, now) + (kMinute / per_minute);
  if (until > now + kMinute) {
    throw RateLimited(
        std::chrono::ceil<std::chrono::milliseconds>(until - now - kMinute),
        fmt::format("this API key is at its limit of {} requests a minute", per_minute));
  }
  account.paid_until = until;
}

}  // namespace sluice::server
