#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace sluice::server {

// Counts the requests that a shutdown must wait for. Safe from any thread.
class LiveRequests {
  struct Leave {
    void operator()(LiveRequests* requests) const;
  };

 public:
  // A request is live for as long as it holds one.
  using Ticket = std::unique_ptr<LiveRequests, Leave>;

  // Throws Fault::kUnavailable after close().
  Ticket enter();

  // Warns that close() is coming. Requests may still enter.
  void announce_closing();
  void close();
  bool closing() const;  // after either

  // Returns how many are still live.
  int wait_until_none(std::chrono::milliseconds timeout);

 private:
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  int count_ = 0;
  bool announced_ = false;
  bool closed_ = false;
};

}  // namespace sluice::server
