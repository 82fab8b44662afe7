#include "engine/parallel/node.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/log.h"

namespace sluice::engine::parallel {
namespace {

// For a rank to notice that its collectives were aborted.
constexpr std::chrono::milliseconds kAbortGrace{2000};

}  // namespace

Node::Node(const NodeSetup& setup, std::string address, std::function<void(Message)> to_leader)
    : reporting_rank_(setup.layout.reporting_rank()),
      heartbeat_timeout_(setup.cluster.heartbeat_timeout),
      address_(std::move(address)),
      to_leader_(std::move(to_leader)),
      store_(to_leader_),
      seats_(setup.layout.ranks_per_node()) {
  int number = setup.cluster.node * setup.layout.ranks_per_node();
  for (Seat& seat : seats_) {
    seat.number = number++;
    seat.rank = setup.make_rank(seat.number);
  }
  for (Seat& seat : seats_) seat.thread = std::jthread([this, &seat] { run(seat); });
}

Node::~Node() {
  stop({});
  std::unique_lock lock(mutex_);
  const auto straggler = [&] { return std::ranges::find(seats_, false, &Seat::ended); };
  const auto patience = kAbortGrace + (failure_.empty() ? heartbeat_timeout_ : kAbortGrace.zero());
  if (rank_ended_.wait_for(lock, patience, [&] { return straggler() == seats_.end(); })) return;
  if (!failure_.empty()) log::error("{}", failure_);
  log::error("exiting without waiting for rank {}", straggler()->number);
  std::_Exit(EXIT_FAILURE);
}

void Node::deliver(const Message& message) {
  if (const auto* entry = std::get_if<Entry>(&message)) {
    store_.add(*entry);
  } else if (const auto* order = std::get_if<Stop>(&message)) {
    stop(order->cause);
  } else {
    for (Seat& seat : seats_) seat.orders.push(message);
  }
}

std::vector<Progress> Node::progress() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Progress> ranks;
  ranks.reserve(seats_.size());
  for (const Seat& seat : seats_) {
    ranks.push_back({seat.number, seat.executor ? seat.executor->heartbeat() : 0, seat.plans});
  }
  return ranks;
}

std::vector<scheduler::LayerLoad> Node::expert_loads() const {
  const std::scoped_lock lock(mutex_);
  for (const Seat& seat : seats_) {
    if (seat.number == reporting_rank_ && seat.executor) return seat.executor->expert_loads();
  }
  return {};
}

void Node::run(Seat& seat) {
  try {
    to_leader_(Loaded{seat.number, seat.rank->load(store_, address_)});
    obey(seat);
  } catch (const std::exception& error) {
    to_leader_(Failure{seat.number, error.what()});
    // It stays connected until the leader has heard, or the others' errors could bury this one.
    while (seat.orders.pop()) {
    }
  }

  std::unique_lock lock(mutex_);
  std::unique_ptr<Rank> rank = std::move(seat.rank);
  seat.executor = nullptr;
  lock.unlock();
  rank.reset();
  lock.lock();
  seat.ended = true;
  rank_ended_.notify_all();
}

void Node::obey(Seat& seat) {
  const std::optional<Message> start = seat.orders.pop();
  if (!start) return;
  scheduler::Executor& executor = seat.rank->start(std::get<Start>(*start).capacity);
  {
    const std::scoped_lock lock(mutex_);
    seat.executor = &executor;
  }
  to_leader_(Ready{seat.number});

  while (std::optional<Message> plan = seat.orders.pop()) {
    executor.submit(std::get<scheduler::Plan>(std::move(*plan)));
    scheduler::StepResult result = executor.collect();
    if (seat.number == reporting_rank_) to_leader_(std::move(result));
    to_leader_(Pulse{{{seat.number, executor.heartbeat(), ++seat.plans}}});
  }
}

void Node::stop(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  if (failure_.empty()) failure_ = cause;
  store_.close();
  for (Seat& seat : seats_) {
    if (seat.rank && !cause.empty()) seat.rank->abort();
    seat.orders.close();
  }
}

}  // namespace sluice::engine::parallel
