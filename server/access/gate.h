// API keys and each key's limits, for every protocol at once.
#pragma once

#include <array>
#include <chrono>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/request.h"
#include "server/access/quota.h"

namespace sluice::server {

using scheduler::TenantId;

struct KeyLimits {
  std::optional<int> requests_per_minute;  // a minute's worth may come at once
  int concurrent_requests = std::numeric_limits<int>::max();
};

// The values of two headers, or of gRPC's metadata of the same names. Either may hold the key.
struct Credentials {
  std::string_view authorization;  // "Bearer KEY"
  std::string_view x_api_key;
};

// Each key is a tenant, numbered in order. With no keys, everyone is tenant 0. Safe from any
// thread.
class Gate {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Gate(std::span<const std::string> keys = {}, KeyLimits limits = {});

  int tenants() const { return static_cast<int>(accounts_.size()); }

  // For the log: "key-1" for the first key, and nothing if there are none.
  std::string name_of(TenantId tenant) const;

  // Its time does not depend on how near a guess is.
  std::optional<TenantId> find(const Credentials& credentials) const;

  // The same, but throws Unauthenticated.
  TenantId identify(const Credentials& credentials) const;

  // Counts one request, which is in progress while the result lives. Throws RateLimited, and then
  // counts nothing.
  [[nodiscard]] Quota::Place admit(TenantId tenant, Clock::time_point now = Clock::now());

 private:
  using Digest = std::array<unsigned char, 32>;

  struct Account {
    Quota in_progress;
    Clock::time_point paid_until;  // each request moves this on, to at most a minute from now
  };

  static Digest digest_of(std::string_view key);
  std::optional<TenantId> match(std::string_view key) const;
  void charge(Account& account, int per_minute, Clock::time_point now);

  std::vector<Digest> keys_;
  KeyLimits limits_;
  std::vector<Account> accounts_;
  std::mutex rate_mutex_;
};

}  // namespace sluice::server
