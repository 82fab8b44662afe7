#include "cli/eval/progress.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/log.h"

namespace sluice::cli::eval {
namespace {

constexpr int kBarWidth = 24;

// Wrapping is switched off meanwhile, since only the last row of a wrapped line could be erased.
void redraw(const std::string& line) {
  std::fputs(fmt::format("\r\033[K\033[?7l{}\033[?7h", line).c_str(), stderr);
}

std::string bar(int done, int total) {
  return fmt::format("[{:.<{}}] ", std::string(kBarWidth * done / total, '#'), kBarWidth);
}

}  // namespace

Progress::Progress(int chunks) : chunks_(chunks), is_terminal_(::isatty(STDERR_FILENO) == 1) {
  if (is_terminal_) redraw(bar(0, chunks) + fmt::format("0/{} chunks", chunks));
}

Progress::~Progress() {
  if (is_terminal_) redraw("");
}

void Progress::update(int done, double perplexity) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (done > 1 && now - last_shown_ < (is_terminal_ ? 100ms : 5s)) return;
  last_shown_ = now;

  const double per_chunk = std::chrono::duration<double>(now - start_).count() / done;
  const std::string line = fmt::format("{}/{} chunks, perplexity {:.4f}, {:.0f} s left", done,
                                       chunks_, perplexity, per_chunk * (chunks_ - done));
  if (is_terminal_) {
    redraw(bar(done, chunks_) + line);
  } else {
    log::info("{}", line);
  }
}

}  // namespace sluice::cli::eval
