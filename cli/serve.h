#pragma once

#include <chrono>
#include <optional>

#include "base/log.h"
#include "cli/cluster.h"
#include "cli/flags/flag.h"
#include "cli/model.h"
#include "server/http/server.h"
#include "server/pipeline.h"

namespace sluice::cli {

struct ServeOptions {
  ModelOptions model;
  NodeOptions nodes;
  server::PipelineOptions pipeline;
  server::http::ServerOptions http;
  bool grpc = true;
  std::optional<int> grpc_port;
  // Just inside the 30 s that Kubernetes allows by default.
  std::chrono::milliseconds shutdown_timeout = std::chrono::seconds(25);
  log::Level log_level = log::Level::kInfo;
};

Flags flags_for(ServeOptions& options);

// Serves until a signal or, on a node that does not lead, until the leader stops. Throws Error if
// it cannot start, or if the executor is lost.
int run(const ServeOptions& options);

}  // namespace sluice::cli
