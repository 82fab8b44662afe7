#include "server/http/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <thread>

#include "base/log.h"
#include "server/http/connection.h"

// After connection.h, which has the include that Asio forgets.
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace sluice::server::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetryDelay{50};

// The usual soft limit of 1024 descriptors is fewer than one client's connection pool may open.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Prefers IPv4, so that a server on "localhost" can be reached at 127.0.0.1.
tcp::endpoint resolve(asio::io_context& io, const ListenOptions& options) {
  const auto found =
      tcp::resolver(io).resolve(options.host, std::to_string(options.port), tcp::resolver::passive);
  const auto ipv4 = std::find_if(found.begin(), found.end(), [](const auto& entry) {
    return entry.endpoint().address().is_v4();
  });
  return (ipv4 != found.end() ? ipv4 : found.begin())->endpoint();
}

}  // namespace

class Server::Listener {
 public:
  Listener(const ListenOptions& options, Router router, WorkerPool& workers)
      : connections_(options, std::move(router), workers) {
    raise_descriptor_limit();
    try {
      listen(resolve(io_, options));
    } catch (const boost::system::system_error& error) {
      throw Error("cannot listen on {} port {}: {}; change --host or --port", options.host,
                  options.port, error.code().message());
    }
    accept();
    thread_ = std::jthread([this] { io_.run(); });
  }

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // The thread, which is joined next, runs until every connection has unwound.
  ~Listener() {
    asio::post(io_, [this] {
      ErrorCode ignored;
      std::ignore = acceptor_.close(ignored);
      retry_timer_.cancel();
      connections_.close_all();
    });
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }
  bool has_tls() const { return connections_.options().tls != nullptr; }
  void stop_keeping_alive() { connections_.stop_keeping_alive(); }

  void reroute(Router router, WorkerPool& workers) {
    std::packaged_task<void()> task([&] { connections_.reroute(std::move(router), workers); });
    const std::future<void> done = task.get_future();
    asio::post(io_, [task = std::move(task)]() mutable { task(); });
    done.wait();
  }

 private:
  void listen(const tcp::endpoint& endpoint) {
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    endpoint_ = acceptor_.local_endpoint();
  }

  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        accept_later(error);
        return;
      }
      failing_ = false;
      connections_.serve(std::move(socket));
      accept();
    });
  }

  // Out of descriptors, most likely. The client stays in the backlog, so retrying at once would
  // spin.
  void accept_later(const ErrorCode& error) {
    if (!std::exchange(failing_, true)) {
      log::warning("cannot accept connections for now: {}", error.message());
    }
    retry_timer_.expires_after(kAcceptRetryDelay);
    retry_timer_.async_wait([this](const ErrorCode& /*cancelled*/) { accept(); });
  }

  Connections connections_;
  asio::io_context io_{1};
  asio::basic_socket_acceptor<tcp, Executor> acceptor_{io_};
  asio::steady_timer retry_timer_{io_};
  tcp::endpoint endpoint_;
  bool failing_ = false;
  std::jthread thread_;
};

Server::Server(const ListenOptions& options, Router router, WorkerPool& workers)
    : listener_(std::make_unique<Listener>(options, std::move(router), workers)) {}

Server::~Server() = default;

std::uint16_t Server::port() const { return listener_->endpoint().port(); }

std::string Server::url() const {
  const asio::ip::address address = listener_->endpoint().address();
  const std::string host = address.is_v6() ? '[' + address.to_string() + ']' : address.to_string();
  return fmt::format("{}://{}:{}", listener_->has_tls() ? "https" : "http", host, port());
}

void Server::reroute(Router router, WorkerPool& workers) {
  listener_->reroute(std::move(router), workers);
}

void Server::stop_keeping_alive() { listener_->stop_keeping_alive(); }

}  // namespace sluice::server::http
