#include "base/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <utility>

#include "base/error.h"

namespace sluice {
namespace {

// Longer than the gap between two steps, so that workers stay awake while a request is running.
constexpr std::chrono::microseconds kSpinTime{500};
// Longer than most gaps between two operations, which a system call would stretch.
constexpr std::chrono::microseconds kBusyTime{20};
constexpr int kPollsPerClock = 32;

// Leaves the core's execution units to its other hardware thread.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns the value of `atomic` once `done` accepts it. Yielding while it spins hands the core to
// whoever needs it, which may be the very thread that is awaited.
template <class T, class Predicate>
T await(const std::atomic<T>& atomic, Predicate done) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    T value{};
    for (int poll = 0; poll < kPollsPerClock; ++poll, relax()) {
      value = atomic.load(std::memory_order_acquire);
      if (done(value)) return value;
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kSpinTime) {
      atomic.wait(value, std::memory_order_acquire);
    } else if (waited > kBusyTime) {
      std::this_thread::yield();
    }
  }
}

}  // namespace

void ThreadPool::Share::assign(int begin, int end) {
  range_.store(static_cast<std::uint64_t>(end) << 32 | static_cast<std::uint64_t>(begin),
               std::memory_order_release);
}

ThreadPool::Range ThreadPool::Share::claim(bool as_owner) {
  std::uint64_t range = range_.load(std::memory_order_relaxed);
  while (true) {
    const auto begin = static_cast<int>(range & 0xffffffff);
    const auto end = static_cast<int>(range >> 32);
    if (begin == end) return {};
    const int stolen = (end - begin + 2) / 3;
    const std::uint64_t rest =
        as_owner ? range + 1 : range - (static_cast<std::uint64_t>(stolen) << 32);
    if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire,
                                     std::memory_order_relaxed)) {
      return as_owner ? Range{begin, begin + 1} : Range{end - stolen, end};
    }
  }
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  SLUICE_CHECK(threads >= 1);
  try {
    for (int worker = 1; worker < threads; ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::run(int count, Task task) {
  if (count <= 1 || size() == 1) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto boundary = [&](std::int64_t worker) {
    return static_cast<int>(worker * count / size());
  };
  for (int worker = 0; worker < size(); ++worker) {
    shares_[worker].assign(boundary(worker), boundary(worker + 1));
  }
  announce();
  work(0);
  await(unfinished_, [](int unfinished) { return unfinished == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::serve(int worker) {
  ::pthread_setname_np(::pthread_self(), "sluice-worker");
  std::uint32_t seen = 0;
  while (true) {
    seen = await(job_number_, [seen](std::uint32_t number) { return number != seen; });
    if (stopping_) return;
    work(worker);
  }
}

void ThreadPool::work(int worker) {
  int finished = 0;
  for (int offset = 0; offset < size(); ++offset) {
    Share& share = shares_[(worker + offset) % size()];
    for (Range tasks; (tasks = share.claim(offset == 0)).end > 0;) {
      for (int index = tasks.begin; index < tasks.end; ++index, ++finished) {
        try {
          (*task_)(index, worker);
        } catch (...) {
          const std::scoped_lock lock(failure_mutex_);
          if (!failure_) failure_ = std::current_exception();
        }
      }
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

void ThreadPool::announce() {
  ++job_number_;
  job_number_.notify_all();
}

void ThreadPool::stop() {
  stopping_ = true;
  announce();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace sluice
