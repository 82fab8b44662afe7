#include "base/worker_pool.h"

#include <utility>

#include "base/error.h"

namespace sluice {

WorkerPool::StandIn::StandIn(WorkerPool& pool) : pool_(pool) {
  const std::lock_guard lock(pool.mutex_);
  if (pool.stand_ins_ == kMaxStandIns) {
    throw RequestError(Fault::kOverloaded, "", "too many requests are being prepared; try again");
  }
  if (!pool.stopping_ && std::ssize(pool.threads_) <= pool.width_ + pool.stand_ins_) {
    pool.threads_.emplace_back([&pool] { pool.run(); });
  }
  ++pool.stand_ins_;
  pool.changed_.notify_one();
}

WorkerPool::StandIn::~StandIn() {
  const std::lock_guard lock(pool_.mutex_);
  --pool_.stand_ins_;
}

WorkerPool::WorkerPool(int threads) : width_(threads) {
  threads_.reserve(threads);
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { run(); });
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void WorkerPool::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void WorkerPool::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(
        lock, [this] { return stopping_ || (!tasks_.empty() && running_ < width_ + stand_ins_); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    std::exchange(task, nullptr)();  // what it holds is also destroyed outside the lock
    lock.lock();
    --running_;
  }
}

}  // namespace sluice
