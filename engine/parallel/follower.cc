#include "engine/parallel/follower.h"

#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/parallel/handshake.h"
#include "engine/parallel/link.h"
#include "engine/parallel/ticker.h"
#include "engine/parallel/watch.h"

namespace sluice::engine::parallel {
namespace {

// The leader's next message, which must be an `Expected`. There is none if the link has closed.
template <class Expected>
std::optional<Expected> expect(Link& link) {
  std::optional<Message> message = link.receive();
  if (!message) return std::nullopt;
  if (auto* expected = std::get_if<Expected>(&*message)) return std::move(*expected);
  if (const auto* stop = std::get_if<Stop>(&*message)) throw Error("{}", stop->cause);
  throw Error("the leader broke the order of the handshake");
}

std::optional<Welcome> shake_hands(Link& link, const NodeSetup& setup,
                                   const std::function<bool()>& keep_waiting) {
  const std::jthread ticker = start_ticker(setup.cluster.startup_timeout, [&] {
    if (!keep_waiting()) link.close();
  });
  const std::optional<Challenge> challenge = expect<Challenge>(link);
  if (!challenge) return std::nullopt;

  const std::string nonce = make_nonce();
  const Handshake handshake{setup.cluster.token, challenge->nonce, nonce};
  link.send(Hello{setup.cluster.node, nonce, handshake.proof(Handshake::Side::kNode),
                  setup.identity, link.peer()});
  std::optional<Welcome> welcome = expect<Welcome>(link);
  if (welcome && !handshake.accepts(Handshake::Side::kLeader, welcome->proof)) {
    throw Error("the leader's SLUICE_CLUSTER_TOKEN is not this node's");
  }
  return welcome;
}

// Returns why it ended, which is empty for a clean shutdown.
std::string relay(Link& link, Node& node, const NodeSetup& setup,
                  const std::function<bool()>& wants_to_leave) {
  const std::chrono::milliseconds timeout = setup.cluster.heartbeat_timeout;
  std::atomic<Clock::time_point> heard = Clock::now();
  std::atomic<bool> silent = false;
  bool leaving = false;
  const std::jthread ticker = start_ticker(timeout, [&] {
    link.send(Pulse{node.progress(), node.expert_loads()});
    if (wants_to_leave() && !std::exchange(leaving, true)) {
      log::info("asking the leader to shut down; a second signal exits at once");
      link.send(Leave{});
    }
    if (Clock::now() - heard.load() > timeout) {
      silent = true;
      link.close();
    }
  });

  while (const std::optional<Message> message = link.receive()) {
    heard = Clock::now();
    if (const auto* stop = std::get_if<Stop>(&*message)) return stop->cause;
    if (!std::holds_alternative<Pulse>(*message)) node.deliver(*message);
  }
  return silent ? fell_silent(setup.layout, 0, timeout) : closed_connection(setup.layout, 0);
}

}  // namespace

void run_follower(NodeSetup setup, const std::function<bool()>& wants_to_leave) {
  ClusterOptions& cluster = setup.cluster;
  const Clock::time_point deadline = Clock::now() + cluster.startup_timeout;
  const auto keep_waiting = [&] { return Clock::now() < deadline && !wants_to_leave(); };
  const std::string leader =
      fmt::format("the leader at {}, port {}", cluster.leader_host, cluster.leader_port);

  log::info("joining {}", leader);
  const std::unique_ptr<Link> link = dial(cluster.leader_host, cluster.leader_port, keep_waiting);
  const std::optional<Welcome> welcome =
      link ? shake_hands(*link, setup, keep_waiting) : std::nullopt;
  if (!welcome) {
    if (wants_to_leave()) return;
    if (keep_waiting()) throw Error("{} closed the connection; is that its --master-port?", leader);
    throw Error("{} did not {} within {:g} s (--startup-timeout)", leader,
                link ? "gather all nodes" : "answer",
                std::chrono::duration<double>(cluster.startup_timeout).count());
  }

  log::info("joined as {}", name_of_node(setup.layout, cluster.node));
  cluster.heartbeat_timeout = welcome->heartbeat_timeout;
  Node node(setup, welcome->your_address, [&](Message message) { link->send(std::move(message)); });
  const std::string cause = relay(*link, node, setup, wants_to_leave);
  link->close();
  node.deliver(Stop{cause});
  if (!cause.empty()) throw Error("{}", cause);
  log::info("the leader has shut down");
}

}  // namespace sluice::engine::parallel
