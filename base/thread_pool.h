#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"

namespace sluice {

// Fork-join for jobs as short as a few microseconds.
//
// Each worker starts on its own contiguous share of the tasks, which keeps its memory reads in one
// stream, and then steals from the far end of the others'. A job waits for tasks and never for
// workers, so a worker that a busy machine has descheduled is simply left out. Workers spin briefly
// between jobs and then sleep.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int index, int worker)>;

  // `threads` counts the caller of run(), which is worker 0.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Runs task(0) to task(count - 1), then rethrows the first exception. One caller at a time.
  void run(int count, Task task);

 private:
  static constexpr std::size_t kCacheLine = 64;

  struct Range {
    int begin = 0;
    int end = 0;
  };

  // The unclaimed tasks of one worker.
  class alignas(kCacheLine) Share {
   public:
    void assign(int begin, int end);
    // The first task for the owner, and the last third for a thief, which then has a stream to read
    // too. {0, 0} if none is left.
    Range claim(bool as_owner);

   private:
    std::atomic<std::uint64_t> range_ = 0;  // end << 32 | begin
  };

  void serve(int worker);
  void work(int worker);
  void announce();
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  // Read only after a claim: the job cannot end, and so cannot change, while a task is claimed.
  const Task* task_ = nullptr;
  alignas(kCacheLine) std::atomic<std::uint32_t> job_number_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
};

}  // namespace sluice
