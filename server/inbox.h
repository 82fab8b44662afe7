#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <vector>

#include "scheduler/request.h"
#include "server/generation.h"

namespace sluice::server {

// Carries one request's outputs from the step loop to its reader.
class Inbox {
 public:
  struct Item {
    int index = 0;  // of the choice
    scheduler::Output output;
  };

  // Once over `max_bytes` wait in it, it overflows: it drops them, and all that comes later.
  Inbox(WakeCallback wake, std::size_t max_bytes);

  // Wakes the reader only if the inbox was empty, so one that lags costs the step loop nothing.
  void put(int index, scheduler::Output output);

  std::vector<Item> take();
  void wait_for_item();  // or for an overflow

  bool overflowed() const { return overflowed_; }

  // Stops the work on behalf of a reader that may never look again. It runs at once if the inbox
  // has already overflowed.
  void on_overflow(std::function<void()> cancel);

  // Once this returns, neither callback is running or will run again.
  void silence();

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<Item> items_;
  std::size_t bytes_ = 0;
  const std::size_t max_bytes_;
  std::atomic<bool> overflowed_ = false;

  // Apart from mutex_, or the woken reader would at once block on the thread that woke it.
  std::mutex wake_mutex_;
  WakeCallback wake_;
  std::function<void()> cancel_;
};

}  // namespace sluice::server
