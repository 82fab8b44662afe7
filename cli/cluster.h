// The flags that spread a model over ranks and nodes.
#pragma once

#include <optional>
#include <string>

#include "cli/flags/flag.h"
#include "engine/load.h"
#include "engine/parallel/options.h"

namespace sluice::cli {

// As given. What is empty may come from LeaderWorkerSet's variables.
struct NodeOptions {
  std::optional<int> nodes;
  std::optional<int> node;
  std::optional<std::string> leader_host;
  bool headless = false;
  engine::parallel::ClusterOptions cluster;  // but for those, and the token
};

Flags layout_flags(engine::EngineOptions& options);
Flags node_flags(NodeOptions& options);

// Fills in the rest from the environment, `layout.nodes` included. Throws Error.
engine::parallel::ClusterOptions resolve(const NodeOptions& options, engine::Layout& layout);

}  // namespace sluice::cli
