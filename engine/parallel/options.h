#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace sluice::engine::parallel {

struct ClusterOptions {
  int node = 0;
  std::string leader_host = "127.0.0.1";
  std::string listen_host = "127.0.0.1";  // on the leader
  int leader_port = 29501;
  std::string token;

  // How long a node may be silent, or a plan stand still. The leader's holds for all.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(10);
  // For joining and loading together, and again for the first plan.
  std::chrono::milliseconds startup_timeout = std::chrono::minutes(30);

  // On the leader, from any thread: another node asks for a clean shutdown. It must not wait.
  std::function<void()> on_leave;
};

}  // namespace sluice::engine::parallel
