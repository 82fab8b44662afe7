// The gRPC front end (library sluice_grpc). gRPC's own headers stay behind this one.
#pragma once

#include <chrono>
#include <memory>

#include "server/listen_options.h"

namespace sluice::server {

class Pipeline;

// Serves sluice.v1.Inference, the Open Inference Protocol, health and reflection on gRPC's own
// threads. Health follows the pipeline: it reads NOT_SERVING while that drains or stalls.
class GrpcServer {
 public:
  // Is listening on return, at `port` or, for 0, a free one. Throws Error if it cannot. `pipeline`
  // must outlive the server.
  GrpcServer(Pipeline& pipeline, const ListenOptions& options, int port);
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  ~GrpcServer();

  int port() const;

  // Refuses new calls, gives live ones `grace` to finish, cancels the rest, and returns when all
  // are gone. Call it while the pipeline's threads still run. The destructor gives no grace.
  void stop(std::chrono::milliseconds grace);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::server
