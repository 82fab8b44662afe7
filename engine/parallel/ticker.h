#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace sluice::engine::parallel {

// A thread that calls `tick` often enough to keep, or to enforce, a deadline of `timeout`.
[[nodiscard]] inline std::jthread start_ticker(std::chrono::milliseconds timeout,
                                               std::function<void()> tick) {
  using std::chrono::milliseconds;
  const milliseconds period = std::clamp(timeout / 10, milliseconds(1), milliseconds(250));
  return std::jthread([period, tick = std::move(tick)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleep;
    while (!sleep.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) tick();
  });
}

}  // namespace sluice::engine::parallel
