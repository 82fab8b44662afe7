#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <variant>

#include "cli/command_line.h"
#include "cli/signals.h"

namespace {

// Every connection is a descriptor, and the usual soft limit is 1024.
void raise_open_file_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void report(const std::exception& error) {
  std::string line = error.what();
  std::ranges::replace(line, '\n', ' ');
  fmt::print(stderr, "sluice: {}\n", line);
}

}  // namespace

int main(int argc, char** argv) {
  sluice::cli::exit_on_signals();
  raise_open_file_limit();
  try {
    const sluice::cli::Command command = sluice::cli::parse_command_line({argv + 1, argv + argc});
    return std::visit([](const auto& options) { return run(options); }, command);
  } catch (const std::exception& error) {
    report(error);
    return EXIT_FAILURE;
  }
}
