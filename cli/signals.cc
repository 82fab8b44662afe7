#include "cli/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>

namespace sluice::cli {
namespace {

// POSIX's semaphore, unlike the standard library's, may be posted from a signal handler.
struct Semaphore {
  Semaphore() { ::sem_init(&handle, 0, 0); }
  sem_t handle{};
};

using Instant = std::chrono::steady_clock::time_point;
constexpr Instant kNever = Instant::max();

// A wrapper such as timeout(1) signals both its child and its group, so one request comes twice.
constexpr std::chrono::milliseconds kEcho{100};

Semaphore wakeups;
std::atomic<Instant> signalled_at = kNever;
static_assert(decltype(signalled_at)::is_always_lock_free);

void exit_at_once(int signal) { ::_exit(128 + signal); }

void record(int signal) {
  const Instant now = std::chrono::steady_clock::now();
  Instant first = kNever;
  if (signalled_at.compare_exchange_strong(first, now)) {
    ::sem_post(&wakeups.handle);
  } else if (now - first > kEcho) {
    exit_at_once(signal);
  }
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
  signalled_at = kNever;
  for (const int signal : signals) handle(signal, record);
}

Interruption::~Interruption() { exit_on_signals(); }

bool Interruption::requested() const { return signalled_at.load() != kNever; }

void Interruption::wait() const {
  while (::sem_wait(&wakeups.handle) != 0 && errno == EINTR) {
  }
}

void Interruption::wake() { ::sem_post(&wakeups.handle); }

}  // namespace sluice::cli
