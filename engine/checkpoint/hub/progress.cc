#include "engine/checkpoint/hub/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/log.h"

namespace sluice::engine::hub {
namespace {

// Wrapping is switched off meanwhile, since only the last row of a wrapped line could be erased.
void redraw(const std::string& line) {
  std::fputs(fmt::format("\r\033[K\033[?7l{}\033[?7h", line).c_str(), stderr);
}

}  // namespace

Progress::Progress(std::string name, std::uint64_t done, std::uint64_t total)
    : name_(std::move(name)),
      done_at_start_(done),
      total_(total),
      is_terminal_(::isatty(STDERR_FILENO) == 1) {
  log::info("downloading {} ({}){}", name_, format_size(total),
            done > 0 ? ", resuming at " + format_size(done) : "");
}

Progress::~Progress() {
  if (is_terminal_) redraw("");
}

void Progress::update(std::uint64_t done) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (now - last_shown_ < (is_terminal_ ? 100ms : 5s)) return;
  last_shown_ = now;

  done_at_start_ = std::min(done_at_start_, done);  // the server may have started over
  const double rate = static_cast<double>(done - done_at_start_ + 1) /
                      std::chrono::duration<double>(now - start_).count();
  const std::string line = fmt::format("{}: {}% of {}, {}/s, {:.0f} s left", name_,
                                       100 * done / total_, format_size(total_), format_size(rate),
                                       static_cast<double>(total_ - done) / rate);
  if (is_terminal_) {
    redraw(line);
  } else {
    log::info("{}", line);
  }
}

std::string format_size(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.1f} kB", bytes / 1e3);
}

}  // namespace sluice::engine::hub
