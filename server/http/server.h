#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/listen_options.h"

namespace sluice {
class WorkerPool;
}

namespace sluice::server::http {

class Router;

// HTTP/1.1 on one I/O thread, which leaves the other cores to the kernels.
class Server {
 public:
  // Starts listening, or throws Error. `workers` must outlive the server.
  Server(const ListenOptions& options, Router router, WorkerPool& workers);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();  // closes every connection

  std::uint16_t port() const;
  std::string url() const;  // "http://127.0.0.1:8000"

  // Changes the routes, and the workers that run them, for requests that have yet to begin.
  void reroute(Router router, WorkerPool& workers);

  // Makes every later reply the last on its connection. Safe from any thread.
  void stop_keeping_alive();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sluice::server::http
