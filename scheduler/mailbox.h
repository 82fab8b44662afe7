// All the state that the step loop shares with other threads. The lock is never held for long.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "scheduler/fair_share.h"
#include "scheduler/request.h"
#include "scheduler/stats.h"
#include "scheduler/step_loop.h"

namespace sluice::scheduler {

class Mailbox {
 public:
  struct Arrival {
    RequestId id = 0;
    Request request;
    Clock::time_point time;
  };

  struct Mail {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancellations;
    bool closed = false;              // nothing will follow
    std::optional<std::string> loss;  // why, if it is because the executor is lost
  };

  Mailbox(const StepLoopOptions& options, const Stats& stats);

  // From any thread. `post` returns the first of consecutive ids, or throws RequestError.
  RequestId post(std::vector<Request> requests);
  void cancel(RequestId id);
  void close(std::optional<std::string> loss = {});
  Stats stats() const;
  Health health(std::uint64_t heartbeat);

  // From the loop. If it is idle, `take` sleeps until there is a request or the mailbox closes.
  Mail take(bool idle);
  void publish(const Stats& stats, std::span<const Backlog> backlogs, std::uint64_t heartbeat);

 private:
  void check_room(const Backlog& own, const Backlog& batch) const;

  const int max_queued_requests_;
  const std::int64_t max_queued_tokens_;
  const std::chrono::milliseconds stall_timeout_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Mail mail_;
  std::int64_t posted_tokens_ = 0;  // in mail_.arrivals
  RequestId next_id_ = 1;
  Stats stats_;                    // leaves out mail_.arrivals
  std::vector<Backlog> backlogs_;  // by tenant, with mail_.arrivals

  bool busy_ = false;
  std::uint64_t heartbeat_ = 0;
  Clock::time_point last_progress_;
};

}  // namespace sluice::scheduler
