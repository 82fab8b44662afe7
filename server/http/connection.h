// Shared by server.cc and connection.cc only: Asio is too slow to compile anywhere else.
#pragma once

#include <utility>  // Asio uses std::exchange without including this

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
  Connections(ServerOptions options, Router router, WorkerPool& workers);

  // Answers the socket's requests, in order, until either side closes it.
  void serve(Socket socket);

  void close_all();

 private:
  friend class Connection;

  ServerOptions options_;
  Router router_;
  WorkerPool& workers_;
  std::unordered_set<Connection*> open_;
};

}  // namespace sluice::server::http
