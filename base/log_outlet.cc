#include "base/log_outlet.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

namespace sluice::log {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxWaitingBytes = 1 << 20;
constexpr std::chrono::seconds kPatience{1};

// Gives up on an error, such as a full disk: there is nowhere to report it.
void write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = descriptor, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace

void Outlet::start_thread() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_thread_, true)) std::thread([this] { run(); }).detach();
}

void Outlet::put(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (!has_thread_) {
    write_all(descriptor_, line);
  } else if (waiting_.size() >= kMaxWaitingBytes) {
    ++dropped_lines_;
  } else {
    if (written_bytes_ == accepted_bytes_) last_progress_ = Clock::now();
    waiting_ += line;
    accepted_bytes_ += line.size();
    changed_.notify_all();
  }
}

// The deadline runs from the last progress, so a stuck log delays only the first who waits.
void Outlet::flush() {
  std::unique_lock lock(mutex_);
  const std::uint64_t goal = accepted_bytes_;
  changed_.wait_until(lock, last_progress_ + kPatience, [&] { return written_bytes_ >= goal; });
}

std::uint64_t Outlet::dropped() {
  const std::scoped_lock lock(mutex_);
  return dropped_lines_;
}

void Outlet::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !waiting_.empty(); });
    const std::string lines = std::exchange(waiting_, {});
    lock.unlock();
    write_all(descriptor_, lines);
    lock.lock();
    written_bytes_ += lines.size();
    last_progress_ = Clock::now();
    changed_.notify_all();
  }
}

}  // namespace sluice::log
