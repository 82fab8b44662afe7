#include "server/inbox.h"

#include <utility>

namespace sluice::server {
namespace {

// Prompt scores are left out: they come in one piece, however promptly the client reads.
std::size_t size_of(const scheduler::Output& output) {
  std::size_t bytes = sizeof(Inbox::Item) + (output.tokens.size() * sizeof(TokenId));
  for (const TokenScore& score : output.scores) {
    bytes += sizeof score + (score.top.size() * sizeof(Logprob));
  }
  return bytes;
}

}  // namespace

Inbox::Inbox(WakeCallback wake, std::size_t max_bytes)
    : max_bytes_(max_bytes), wake_(std::move(wake)) {}

void Inbox::put(int index, scheduler::Output output) {
  if (overflowed_) return;
  std::unique_lock lock(mutex_);
  if (bytes_ > max_bytes_) {
    overflowed_ = true;
    items_ = std::vector<Item>();
  } else {
    bytes_ += size_of(output);
    items_.push_back({index, std::move(output)});
    if (items_.size() > 1) return;
  }
  lock.unlock();
  filled_.notify_one();
  const std::lock_guard wake_lock(wake_mutex_);
  // The reader was woken for the items that an overflow drops, and has yet to come.
  const std::function<void()>& callback = overflowed_ ? cancel_ : wake_;
  if (callback) callback();
}

std::vector<Inbox::Item> Inbox::take() {
  const std::lock_guard lock(mutex_);
  bytes_ = 0;
  return std::exchange(items_, {});
}

void Inbox::wait_for_item() {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [this] { return !items_.empty() || overflowed_; });
}

void Inbox::on_overflow(std::function<void()> cancel) {
  const std::lock_guard lock(wake_mutex_);
  cancel_ = std::move(cancel);
  if (overflowed_) cancel_();
}

void Inbox::silence() {
  const std::lock_guard lock(wake_mutex_);
  wake_ = nullptr;
  cancel_ = nullptr;
}

}  // namespace sluice::server
