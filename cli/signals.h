#pragma once

#include <initializer_list>

namespace sluice::cli {

// Makes SIGINT and SIGTERM end the process at once, with the shell's status of 128 + signal.
// They do by default too, but not in a container's first process.
void exit_on_signals();

// While it lives, the first of its signals is only recorded; a second still ends the process.
// Signals belong to the whole process, so only one may exist at a time.
class Interruption {
 public:
  explicit Interruption(std::initializer_list<int> signals);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  bool requested() const;

  // Sleeps until the signal or a wake(), either of which may have come already.
  void wait() const;

  // Any thread, even when no Interruption exists.
  static void wake();
};

}  // namespace sluice::cli
