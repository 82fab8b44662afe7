#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace sluice::scheduler {

using Mask = std::vector<std::uint32_t>;  // as TokenConstraint::fill_mask() writes it

// A chunk's masks, one for each token that it may yield, which are made while the model runs. They
// are settled once, so that every rank sees the same. Safe from any thread.
class PendingMasks {
 public:
  // How long a plan waits for masks once it needs them. A chunk whose masks come later yields no
  // token, and so a slow grammar holds up only its own stream.
  static constexpr std::chrono::milliseconds kPatience{10};

  // Does nothing if they are settled already.
  void settle(std::vector<Mask> masks) {
    const std::lock_guard lock(mutex_);
    if (!masks_) masks_ = std::move(masks);
    settled_.notify_all();
  }

  // At the deadline, settles them as none.
  std::span<const Mask> await(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    if (!settled_.wait_until(lock, deadline, [&] { return masks_.has_value(); })) masks_.emplace();
    return *masks_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable settled_;
  std::optional<std::vector<Mask>> masks_;
};

}  // namespace sluice::scheduler
