#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace sluice {

// Threads for work whose size a client decides, such as tokenizing or masks, and which would hold
// up every stream if an I/O thread or the step loop did it. They sleep while there is none.
class WorkerPool {
 public:
  // Held by a task that may wait for long: while it lives, the pool runs one more task at a time.
  class StandIn {
   public:
    // Throws Fault::kOverloaded if there are too many already.
    explicit StandIn(WorkerPool& pool);
    StandIn(const StandIn&) = delete;
    StandIn& operator=(const StandIn&) = delete;
    ~StandIn();

   private:
    WorkerPool& pool_;
  };

  static constexpr int kMaxStandIns = 256;

  explicit WorkerPool(int threads);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();  // finishes the tasks already posted

  // Any thread. `task` must not throw.
  void post(std::function<void()> task);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  const int width_;
  int stand_ins_ = 0;
  int running_ = 0;  // tasks
  bool stopping_ = false;
  std::vector<std::jthread> threads_;  // those made for stand-ins stay, for the next ones
};

}  // namespace sluice
