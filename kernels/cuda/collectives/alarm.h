#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace sluice::kernels::cuda {

// The first failure of any of a rank's communicators, which ends them all. Safe from any thread.
class Alarm {
 public:
  void raise(std::string_view reason) {
    const std::lock_guard lock(mutex_);
    if (!reason_) reason_ = reason;
    raised_.notify_all();
  }

  // Throws Error if it has been raised.
  void check() {
    const std::lock_guard lock(mutex_);
    if (reason_) throw Error("{}", *reason_);
  }

  bool rings_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return raised_.wait_for(lock, time, [&] { return reason_.has_value(); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable raised_;
  std::optional<std::string> reason_;
};

}  // namespace sluice::kernels::cuda
