#pragma once

#include <condition_variable>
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

  explicit Inbox(WakeCallback wake);

  // Wakes the reader only if the inbox was empty, so one that lags costs the step loop nothing.
  void put(int index, scheduler::Output output);

  std::vector<Item> take();
  void wait_for_item();

  // Once this returns, the wake callback is not running and will not run again.
  void silence();

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<Item> items_;

  // Apart from mutex_, or the woken reader would at once block on the thread that woke it.
  std::mutex wake_mutex_;
  WakeCallback wake_;
};

}  // namespace sluice::server
