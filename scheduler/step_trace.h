#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "scheduler/plan.h"
#include "scheduler/request.h"
#include "scheduler/stats.h"

namespace sluice::scheduler {

// The sizes of a plan, which outlast it.
struct StepShape {
  int sequences = 0;
  int tokens = 0;
  int guesses = 0;  // among the tokens
  int admissions = 0;

  static StepShape of(const Plan& plan);
};

// A timeline of the step loop in Chrome's trace event format, which Perfetto opens even if the
// process is killed before it closes the array. It holds sizes and times, and no token.
class StepTrace {
 public:
  // Replaces the file, or throws Error. A later failure to write ends the trace with a warning.
  explicit StepTrace(std::filesystem::path path);
  StepTrace(const StepTrace&) = delete;
  StepTrace& operator=(const StepTrace&) = delete;
  ~StepTrace();

  // Each kind has a track of its own, on which they must not overlap.
  void add_phase(std::string_view name, Clock::time_point begin, Clock::time_point end);
  void add_step(const StepShape& shape, Clock::time_point begin, Clock::time_point end,
                const Stats& stats);

  // Events are otherwise held back, so that few steps wait for the disk.
  void flush();

 private:
  double microseconds(Clock::time_point time) const;
  void add_slice(int track, std::string_view name, Clock::time_point begin, Clock::time_point end,
                 std::string_view arguments);

  std::filesystem::path path_;
  std::ofstream file_;
  std::string text_;  // whole events, each after a comma
  Clock::time_point start_ = Clock::now();
};

}  // namespace sluice::scheduler
