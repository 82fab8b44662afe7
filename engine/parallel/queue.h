#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace sluice::engine::parallel {

// From any threads to one. It has no bound, because the plans in flight have one.
template <class Item>
class Queue {
 public:
  void push(Item item) {
    const std::scoped_lock lock(mutex_);
    if (!closed_) items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // Waits for an item. There is none once the queue is closed and empty.
  std::optional<Item> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    if (items_.empty()) return std::nullopt;
    std::optional<Item> item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  bool closed_ = false;
};

}  // namespace sluice::engine::parallel
