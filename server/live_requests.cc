#include "server/live_requests.h"

#include "base/error.h"

namespace sluice::server {

void LiveRequests::Leave::operator()(LiveRequests* requests) const {
  const std::lock_guard lock(requests->mutex_);
  if (--requests->count_ == 0) requests->emptied_.notify_all();
}

LiveRequests::Ticket LiveRequests::enter() {
  const std::lock_guard lock(mutex_);
  if (closed_) throw RequestError(Fault::kUnavailable, "", "the server is shutting down");
  ++count_;
  return Ticket(this);
}

void LiveRequests::announce_closing() {
  const std::lock_guard lock(mutex_);
  announced_ = true;
}

void LiveRequests::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

bool LiveRequests::closing() const {
  const std::lock_guard lock(mutex_);
  return announced_ || closed_;
}

int LiveRequests::wait_until_none(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  emptied_.wait_for(lock, timeout, [this] { return count_ == 0; });
  return count_;
}

}  // namespace sluice::server
