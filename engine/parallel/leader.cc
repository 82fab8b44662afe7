#include "engine/parallel/leader.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/parallel/handshake.h"
#include "engine/parallel/ticker.h"

namespace sluice::engine::parallel {
namespace {

using Phase = Watch::Phase;

template <class... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};

template <class... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace

Leader::Leader(NodeSetup setup)
    : setup_(std::move(setup)),
      watch_(setup_.layout, setup_.cluster, Clock::now()),
      members_(setup_.layout.nodes) {
  watch_.set_node_phase(0, Phase::kJoined);
}

// The members then end their threads in turn, and those find nothing more to do.
Leader::~Leader() {
  const std::scoped_lock lock(mutex_);
  stop({});
}

template <class Condition>
void Leader::wait_until(std::unique_lock<std::mutex>& lock, Condition condition) {
  changed_.wait(lock, [&] { return stopped_ || condition(); });
  if (stopped_) throw Error("{}", *stopped_);
}

void Leader::start() {
  const ClusterOptions& cluster = setup_.cluster;
  if (const int others = setup_.layout.nodes - 1; others > 0) {
    listener_ =
        listen(cluster.listen_host, cluster.leader_port, [this](Link& link) { attend(link); });
    log::info("waiting for {} more node{} on port {}", others, others == 1 ? "" : "s",
              cluster.leader_port);
  }
  ticker_ = start_ticker(cluster.heartbeat_timeout, [this] { tick(); });

  std::unique_lock lock(mutex_);
  if (!listener_) begin_loading();
  wait_until(lock, [&] { return watch_.phase() == Phase::kReady; });
}

void Leader::submit(scheduler::Plan plan) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;  // collect() will say why
  watch_.plan_submitted(Clock::now());
  broadcast(std::move(plan));
}

// A GPU whose collective failed may pass garbage on before it knows, so a result counts only once
// every rank has finished its plan.
scheduler::StepResult Leader::collect() {
  std::unique_lock lock(mutex_);
  wait_until(lock, [&] { return !results_.empty() && watch_.plans_finished() > collected_; });
  ++collected_;
  scheduler::StepResult result = std::move(results_.front());
  results_.pop_front();
  return result;
}

std::uint64_t Leader::heartbeat() const {
  const std::scoped_lock lock(mutex_);
  return watch_.heartbeat();
}

std::vector<scheduler::LayerLoad> Leader::expert_loads() const {
  const std::scoped_lock lock(mutex_);
  return remote_loads_.empty() ? node_->expert_loads() : remote_loads_;
}

void Leader::on_loss(const LossListener& listener) {
  const std::scoped_lock lock(mutex_);
  on_loss_ = listener;
  if (stopped_) on_loss_(*stopped_);
}

// The whole life of one connection.
void Leader::attend(Link& link) {
  std::optional<int> node;
  try {
    node = admit(link);
    if (!node) return;
    while (std::optional<Message> message = link.receive()) receive(*node, std::move(*message));
  } catch (const std::exception& error) {
    log::warning("dropping the connection from {}: {}", link.peer(), error.what());
  }
  if (node) dismiss(*node);
}

std::optional<int> Leader::admit(Link& link) {
  const std::string nonce = make_nonce();
  link.send(Challenge{nonce});
  const std::optional<Message> answer = link.receive();
  const Hello* hello = answer ? std::get_if<Hello>(&*answer) : nullptr;
  if (!hello) return std::nullopt;

  const Handshake handshake{setup_.cluster.token, nonce, hello->nonce};
  const bool has_token = handshake.accepts(Handshake::Side::kNode, hello->proof);
  const std::scoped_lock lock(mutex_);
  if (const auto objection =
          has_token ? objection_to(*hello) : "its SLUICE_CLUSTER_TOKEN is not the leader's") {
    log::warning("refused a node at {}: {}", link.peer(), *objection);
    link.send(Stop{"this node was refused: " + *objection});
    // Neither a stranger nor a latecomer may stop the cluster.
    if (has_token && !node_) stop(*objection);
    return std::nullopt;
  }

  log::info("{} joined from {}", name_of_node(setup_.layout, hello->node), link.peer());
  members_[hello->node] = {
      &link,
      {handshake.proof(Handshake::Side::kLeader), link.peer(), setup_.cluster.heartbeat_timeout}};
  address_ = hello->your_address;
  watch_.set_node_phase(hello->node, Phase::kJoined);
  if (watch_.phase() == Phase::kJoined) begin_loading();
  return hello->node;
}

std::optional<std::string> Leader::objection_to(const Hello& hello) const {
  if (stopped_) return "the leader is stopping";
  if (auto found = difference(setup_.identity, hello.identity, hello.node)) return found;
  if (hello.node < 1 || hello.node >= setup_.layout.nodes) {
    return fmt::format("--node-rank {} is not from 1 to {}", hello.node, setup_.layout.nodes - 1);
  }
  if (members_[hello.node].link) return fmt::format("two nodes have --node-rank {}", hello.node);
  return std::nullopt;
}

void Leader::dismiss(int node) {
  const std::scoped_lock lock(mutex_);
  members_[node].link = nullptr;
  if (node_ || stopped_) {
    stop(closed_connection(setup_.layout, node));
  } else {
    log::warning("{} left, and may join again", name_of_node(setup_.layout, node));
    watch_.set_node_phase(node, Phase::kAbsent);
  }
}

void Leader::begin_loading() {
  for (int node = 1; node < setup_.layout.nodes; ++node) {
    members_[node].link->send(members_[node].welcome);
    watch_.heard_from(node, Clock::now());
  }
  node_.emplace(setup_, address_, [this](Message message) { receive(0, std::move(message)); });
}

void Leader::receive(int node, Message message) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  if (!node_) throw Error("it spoke before its welcome");
  const Clock::time_point now = Clock::now();
  if (node > 0) watch_.heard_from(node, now);
  std::visit(
      Match{[&](Entry& entry) { broadcast(entry); }, [&](Loaded& loaded) { take_capacity(loaded); },
            [&](Ready& ready) { watch_.set_phase(ready.rank, Phase::kReady); },
            [&](scheduler::StepResult& result) { results_.push_back(std::move(result)); },
            [&](Pulse& pulse) {
              for (const Progress& progress : pulse.ranks) watch_.record(progress, now);
              if (!pulse.expert_loads.empty()) remote_loads_ = std::move(pulse.expert_loads);
            },
            [&](Failure& failure) { watch_.record(std::move(failure), now); },
            [&](Leave&) { take_leave(node); },
            [](auto&) { throw Error("it sent a message that is not a node's to send"); }},
      message);
  changed_.notify_all();
}

void Leader::take_capacity(const Loaded& loaded) {
  capacity_ = capacity_ ? least(*capacity_, loaded.capacity) : loaded.capacity;
  watch_.set_phase(loaded.rank, Phase::kLoaded);
  if (watch_.phase() != Phase::kLoaded) return;
  capacity_->max_plans_in_flight = setup_.layout.pipeline;
  capacity_->pipelined = setup_.layout.pipeline > 1;
  broadcast(Start{*capacity_});
}

void Leader::take_leave(int node) {
  const std::string news = name_of_node(setup_.layout, node) + " got a signal to shut down";
  if (watch_.phase() == Phase::kReady && setup_.cluster.on_leave) {
    log::info("{}", news);
    setup_.cluster.on_leave();
  } else {
    stop(news);
  }
}

void Leader::tick() {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  const Clock::time_point now = Clock::now();
  if (node_) {
    for (const Progress& progress : node_->progress()) watch_.record(progress, now);
    watch_.heard_from(0, now);
    send_to_others(Pulse{});
  }
  if (const std::optional<std::string> cause = watch_.verdict(now)) stop(*cause);
}

void Leader::send_to_others(const Message& message) {
  for (const Member& member : members_) {
    if (member.link) member.link->send(message);
  }
}

void Leader::broadcast(const Message& message) {
  send_to_others(message);
  if (node_) node_->deliver(message);
}

void Leader::stop(const std::string& cause) {
  if (stopped_) return;
  stopped_ = cause;
  broadcast(Stop{cause});
  if (on_loss_ && !cause.empty()) on_loss_(cause);
  changed_.notify_all();
}

}  // namespace sluice::engine::parallel
