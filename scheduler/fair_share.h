// How tenants share the queue: they take turns in it, and none may fill it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>

#include "scheduler/request.h"

namespace sluice::scheduler {

// A place in line. Lower goes first.
struct Rank {
  int priority = 0;
  std::uint64_t turn = 0;
  RequestId id = 0;  // of the request that brought it

  auto operator<=>(const Rank&) const = default;
};

// Numbers each tenant's requests of one priority consecutively, from the front of the queue on, so
// that backlogs interleave.
class Turns {
 public:
  // `front` is the turn of the first request that waits at this priority. The result is later, so
  // newcomers cannot keep that one waiting.
  std::uint64_t take(TenantId tenant, int priority, std::optional<std::uint64_t> front);

  void give_back(TenantId tenant, const Rank& rank);

 private:
  std::set<std::tuple<TenantId, int, std::uint64_t>> live_;
  std::uint64_t latest_ = 0;
};

// Requests that wait, and the tokens in their prompts.
struct Backlog {
  std::int64_t requests = 0;
  std::int64_t tokens = 0;

  Backlog& operator+=(const Backlog& more) {
    requests += more.requests;
    tokens += more.tokens;
    return *this;
  }
  friend Backlog operator+(Backlog sum, const Backlog& more) { return sum += more; }
};

}  // namespace sluice::scheduler
