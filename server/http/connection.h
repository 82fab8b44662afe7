// Shared by server.cc and connection.cc only: Asio is too slow to compile anywhere else.
#pragma once

#include <utility>  // Asio uses std::exchange without including this

#include <atomic>
#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <unordered_set>

#include "server/http/router.h"
#include "server/http/server.h"

namespace sluice::server::http {

using Executor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

class Connection;

// A server's open connections. For its I/O thread only, which must run until they have all ended.
class Connections {
 public:
  Connections(ListenOptions options, Router router, WorkerPool& workers);

  // Answers the socket's requests, in order, until either side closes it.
  void serve(Socket socket);

  void reroute(Router router, WorkerPool& workers);
  void close_all();

  // These two are safe from any thread.
  const ListenOptions& options() const { return options_; }
  void stop_keeping_alive() { keeps_alive_ = false; }

 private:
  friend class Connection;

  const ListenOptions options_;
  Router router_;
  WorkerPool* workers_;
  std::atomic<bool> keeps_alive_ = true;
  Quota within_limit_;
  Quota surplus_;
  std::size_t body_bytes_ = 0;  // of requests that are arriving, or waiting for their handlers
  std::unordered_set<Connection*> open_;
};

}  // namespace sluice::server::http
