#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace sluice::log {

// Takes finished lines to a descriptor, whole and in order. Safe from any thread.
class Outlet {
 public:
  explicit Outlet(int descriptor) : descriptor_(descriptor) {}

  // Until this is called, put() writes, and so may block. The thread never ends, as it may be stuck
  // in a write: do not destroy the outlet afterwards.
  void start_thread();

  void put(std::string_view line);
  void flush();
  std::uint64_t dropped();

 private:
  [[noreturn]] void run();

  int descriptor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_thread_ = false;
  std::string waiting_;
  std::uint64_t accepted_bytes_ = 0;
  std::uint64_t written_bytes_ = 0;
  std::uint64_t dropped_lines_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
};

}  // namespace sluice::log
