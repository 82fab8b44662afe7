#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace sluice::engine::hub {

// One file's progress on stderr: a line redrawn in place on a terminal, otherwise a log line at
// the start and every few seconds.
class Progress {
 public:
  Progress(std::string name, std::uint64_t done, std::uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // leaves the terminal's line empty

  void update(std::uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  std::uint64_t done_at_start_;
  std::uint64_t total_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

// "269.1 MB"
std::string format_size(double bytes);

}  // namespace sluice::engine::hub
