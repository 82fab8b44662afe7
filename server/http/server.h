#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace sluice::server {
class WorkerPool;
}

namespace sluice::server::http {

class Router;

struct ServerOptions {
  std::string host = "127.0.0.1";  // an IPv4 or IPv6 address, or a name
  std::uint16_t port = 8000;       // 0 takes a free one
  std::size_t max_body_bytes = std::size_t{32} << 20;
  // For the next request's head. Longer than the 60 s after which most proxies drop a connection,
  // so that it is they who close it, and never while sending a request.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  // For a request's body to arrive, and for a client to take any part of a reply.
  std::chrono::milliseconds transfer_timeout = std::chrono::seconds(60);
};

// HTTP/1.1 on one I/O thread, which leaves the other cores to the kernels.
class Server {
 public:
  // Starts listening, or throws Error. `workers` must outlive the server.
  Server(const ServerOptions& options, Router router, WorkerPool& workers);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();  // closes every connection

  std::uint16_t port() const;
  std::string url() const;  // "http://127.0.0.1:8000"

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sluice::server::http
