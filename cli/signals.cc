#include "cli/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace sluice::cli {
namespace {

// POSIX's semaphore, unlike the standard library's, may be posted from a signal handler.
struct Semaphore {
  Semaphore() { ::sem_init(&handle, 0, 0); }
  sem_t handle{};
};

Semaphore wakeups;
std::atomic<bool> signalled = false;

void exit_at_once(int signal) { ::_exit(128 + signal); }

void record(int signal) {
  if (signalled.exchange(true)) exit_at_once(signal);
  ::sem_post(&wakeups.handle);
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(signal, &action, nullptr);
}

}  // namespace

void exit_on_signals() {
  handle(SIGINT, exit_at_once);
  handle(SIGTERM, exit_at_once);
}

Interruption::Interruption(std::initializer_list<int> signals) {
  signalled = false;
  for (const int signal : signals) handle(signal, record);
}

Interruption::~Interruption() { exit_on_signals(); }

bool Interruption::requested() const { return signalled; }

void Interruption::wait() const {
  while (::sem_wait(&wakeups.handle) != 0 && errno == EINTR) {
  }
}

void Interruption::wake() { ::sem_post(&wakeups.handle); }

}  // namespace sluice::cli
