#include "cli/cluster.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "cli/ports.h"

namespace sluice::cli {
namespace {

constexpr int kMaxRanks = 256;

int integer_variable(const char* name, int min, int fallback) {
  const std::optional<std::string> value = environment_variable(name);
  try {
    return value ? static_cast<int>(parse_integer(*value, min, kMaxRanks)) : fallback;
  } catch (const Error& error) {
    throw Error("{} {}", name, error.what());
  }
}

bool is_ip_address(const std::string& host) {
  in6_addr parsed{};
  return ::inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_ip_address(host));
}

void check_nodes(const engine::Layout& layout, std::string_view origin) {
  if (layout.ranks() > kMaxRanks) {
    throw Error("{} makes {} ranks, and the most is {}", layout.flags(), layout.ranks(), kMaxRanks);
  }
  if (layout.ranks() % layout.nodes == 0) return;
  std::vector<int> divisors;
  for (int nodes = 1; nodes <= layout.ranks(); ++nodes) {
    if (layout.ranks() % nodes == 0) divisors.push_back(nodes);
  }
  throw Error("{} is {}, but it must divide -tp times -pp, which is {}; use {}", origin,
              layout.nodes, layout.ranks(), fmt::join(divisors, " or "));
}

}  // namespace

Flags layout_flags(engine::EngineOptions& options) {
  engine::Layout& layout = options.layout;
  return {
      {"tensor-parallel-size", "N", "Ranks that share each layer, or -tp (default: 1)",
       integer(layout.tensor, 1, kMaxRanks)},
      {"pipeline-parallel-size", "N", "Stages that the layers are cut into, or -pp (default: 1)",
       integer(layout.pipeline, 1, kMaxRanks)},
      {"enable-expert-parallel", "", "Give each rank whole experts, not a slice of every one",
       toggle(layout.expert_parallel)},
      {"expert-placement", "FILE", "Which experts those are, from 'sluice place-experts'",
       text(options.expert_placement)},
  };
}

Flags node_flags(NodeOptions& options) {
  engine::parallel::ClusterOptions& cluster = options.cluster;
  return {
      {"nnodes", "N", "Processes that share the ranks (default: LWS_GROUP_SIZE, or 1)",
       integer(options.nodes, 1, kMaxRanks)},
      {"node-rank", "N", "Which one this is; 0 leads (default: LWS_WORKER_INDEX, or 0)",
       integer(options.node, 0, kMaxRanks - 1)},
      {"master-addr", "HOST", "The leader (default: LWS_LEADER_ADDRESS, or 127.0.0.1)",
       [&options](std::string_view host) {
         if (host.empty()) throw Error("must not be empty");
         options.leader_host = host;
       }},
      {"master-port", "PORT", "Where the leader awaits the other nodes (default: 29501)",
       integer(cluster.leader_port, 1, kMaxPort)},
      {"headless", "", "", toggle(options.headless)},  // as every node but the leader is
      {"heartbeat-timeout", "SECONDS", "Exit when a rank is silent or stuck (default: 10)",
       seconds(cluster.heartbeat_timeout, 0.1)},
      {"startup-timeout", "SECONDS", "For all ranks to join and load (default: 1800)",
       seconds(cluster.startup_timeout, 0.1)},
  };
}

engine::parallel::ClusterOptions resolve(const NodeOptions& options, engine::Layout& layout) {
  // Each pod of a group may also be a server of its own, and then has one rank.
  const bool asks_group = !options.nodes && layout.ranks() > 1;
  layout.nodes = asks_group ? integer_variable("LWS_GROUP_SIZE", 1, 1) : options.nodes.value_or(1);
  check_nodes(layout, asks_group ? "LWS_GROUP_SIZE" : "--nnodes");

  engine::parallel::ClusterOptions cluster = options.cluster;
  const bool asks_index = !options.node && layout.nodes > 1;
  cluster.node = asks_index ? integer_variable("LWS_WORKER_INDEX", 0, 0) : options.node.value_or(0);
  if (cluster.node >= layout.nodes) {
    throw Error("{} is {}, but it must be below --nnodes, which is {}",
                asks_index ? "LWS_WORKER_INDEX" : "--node-rank", cluster.node, layout.nodes);
  }
  if (options.headless && cluster.node == 0) {
    throw Error("--headless needs a --node-rank above 0: node 0 always serves");
  }
  if (layout.nodes == 1) return cluster;

  cluster.leader_host = options.leader_host.value_or(
      environment_variable("LWS_LEADER_ADDRESS").value_or(cluster.leader_host));
  const std::string& host = cluster.leader_host;
  // The leader's own name may not resolve yet, or may resolve to loopback on it alone.
  cluster.listen_host = is_ip_address(host) || is_loopback(host) ? host : "0.0.0.0";
  cluster.token = environment_variable("SLUICE_CLUSTER_TOKEN").value_or("");
  if (cluster.token.empty() && !is_loopback(host)) {
    throw Error("nodes that meet at {} need a shared secret; set SLUICE_CLUSTER_TOKEN on each",
                host);
  }
  return cluster;
}

}  // namespace sluice::cli
