#pragma once

#include <chrono>

namespace sluice::cli::eval {

// On stderr: a bar that is redrawn in place on a terminal, and otherwise a log line now and then.
class Progress {
 public:
  explicit Progress(int chunks);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // leaves the terminal's line empty

  void update(int done, double perplexity);

 private:
  using Clock = std::chrono::steady_clock;

  int chunks_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace sluice::cli::eval
