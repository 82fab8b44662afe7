#include "server/inbox.h"

#include <utility>

namespace sluice::server {

Inbox::Inbox(WakeCallback wake) : wake_(std::move(wake)) {}

void Inbox::put(int index, scheduler::Output output) {
  {
    const std::lock_guard lock(mutex_);
    items_.push_back({index, std::move(output)});
    if (items_.size() > 1) return;
  }
  filled_.notify_one();
  const std::lock_guard lock(wake_mutex_);
  if (wake_) wake_();
}

std::vector<Inbox::Item> Inbox::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(items_, {});
}

void Inbox::wait_for_item() {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [this] { return !items_.empty(); });
}

void Inbox::silence() {
  const std::lock_guard lock(wake_mutex_);
  wake_ = nullptr;
}

}  // namespace sluice::server
