#include "scheduler/mailbox.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace sluice::scheduler {

Mailbox::Mailbox(const StepLoopOptions& options, const Stats& stats)
    : max_queued_requests_(options.max_queued_requests),
      max_queued_tokens_(options.max_queued_tokens),
      stall_timeout_(options.stall_timeout),
      stats_(stats),
      backlogs_(options.tenants) {}

RequestId Mailbox::post(std::vector<Request> requests) {
  const TenantId tenant = requests.empty() ? 0 : requests.front().tenant;
  Backlog batch;
  for (const Request& request : requests) {
    SLUICE_CHECK(request.tenant == tenant);
    batch += {1, std::ssize(request.prompt)};
  }

  const std::scoped_lock lock(mutex_);
  if (mail_.closed) throw RequestError(Fault::kUnavailable, "", "The engine has stopped.");
  check_room(backlogs_.at(tenant), batch);
  backlogs_[tenant] += batch;

  const RequestId first = next_id_;
  const Clock::time_point now = Clock::now();
  for (Request& request : requests) {
    mail_.arrivals.push_back({.id = next_id_++, .request = std::move(request), .time = now});
  }
  posted_tokens_ += batch.tokens;
  if (!std::exchange(busy_, true)) {
    last_progress_ = now;
    wake_.notify_one();
  }
  return first;
}

void Mailbox::check_room(const Backlog& own, const Backlog& batch) const {
  const Backlog queued{stats_.waiting + std::ssize(mail_.arrivals),
                       stats_.waiting_tokens + posted_tokens_};
  if (queued.requests == 0) return;
  const Backlog all = queued + batch;
  const Backlog room{max_queued_requests_ - all.requests, max_queued_tokens_ - all.tokens};
  if (room.requests < 0) {
    throw RequestError(Fault::kOverloaded, "", "Too many requests are queued. Retry shortly.");
  }
  if (room.tokens < 0) {
    throw RequestError(Fault::kOverloaded, "", "Too many prompt tokens are queued. Retry shortly.");
  }
  if (backlogs_.size() == 1 || own.requests == 0) return;
  if (const Backlog held = own + batch;
      held.requests > room.requests || held.tokens > room.tokens) {
    throw RequestError(Fault::kOverloaded, "", "Your share of the queue is full. Retry shortly.");
  }
}

void Mailbox::cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  if (busy_ && !mail_.closed) mail_.cancellations.push_back(id);
}

void Mailbox::close(std::optional<std::string> loss) {
  const std::scoped_lock lock(mutex_);
  if (!mail_.closed) mail_.loss = std::move(loss);
  mail_.closed = true;
  wake_.notify_one();
}

Stats Mailbox::stats() const {
  const std::scoped_lock lock(mutex_);
  Stats stats = stats_;
  stats.waiting += static_cast<int>(mail_.arrivals.size());
  stats.waiting_tokens += posted_tokens_;
  return stats;
}

Health Mailbox::health(std::uint64_t heartbeat) {
  const std::scoped_lock lock(mutex_);
  if (mail_.closed) return Health::kStopped;
  const Clock::time_point now = Clock::now();
  if (heartbeat > heartbeat_) {
    heartbeat_ = heartbeat;
    last_progress_ = now;
  }
  return busy_ && now - last_progress_ > stall_timeout_ ? Health::kStalled : Health::kHealthy;
}

Mailbox::Mail Mailbox::take(bool idle) {
  std::unique_lock lock(mutex_);
  if (idle && mail_.arrivals.empty()) {
    busy_ = false;
    wake_.wait(lock, [&] { return busy_ || mail_.closed; });
  }
  // The arrivals still count against the queue's bounds until the next publish.
  stats_.waiting += static_cast<int>(mail_.arrivals.size());
  stats_.waiting_tokens += std::exchange(posted_tokens_, 0);
  return std::exchange(mail_, {.closed = mail_.closed});
}

void Mailbox::publish(const Stats& stats, std::span<const Backlog> backlogs,
                      std::uint64_t heartbeat) {
  const std::scoped_lock lock(mutex_);
  stats_ = stats;
  std::fill(std::ranges::copy(backlogs, backlogs_.begin()).out, backlogs_.end(), Backlog{});
  for (const Arrival& arrival : mail_.arrivals) {
    backlogs_[arrival.request.tenant] += {1, std::ssize(arrival.request.prompt)};
  }
  heartbeat_ = heartbeat;
  last_progress_ = Clock::now();
}

}  // namespace sluice::scheduler
