#pragma once

#include <atomic>
#include <memory>

namespace sluice::server {

// Counts things in progress. Safe from any thread, and must outlive its places.
class Quota {
  struct Release {
    void operator()(Quota* quota) const { --quota->taken_; }
  };

 public:
  using Place = std::unique_ptr<Quota, Release>;

  // Null if `limit` places are taken.
  Place take(int limit) {
    int taken = taken_;
    do {
      if (taken >= limit) return nullptr;
    } while (!taken_.compare_exchange_weak(taken, taken + 1));
    return Place(this);
  }

 private:
  std::atomic<int> taken_ = 0;
};

}  // namespace sluice::server
