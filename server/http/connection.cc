#include "server/http/connection.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/any_completion_handler.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <mutex>
#include <optional>

#include "base/log.h"
#include "server/http/wire.h"
#include "server/worker_pool.h"

namespace sluice::server::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;

using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;
using Parser = beast::http::request_parser<beast::http::string_body>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

template <class T = void>
using Task = asio::awaitable<T, Executor>;
constexpr asio::use_awaitable_t<Executor> kAwait;

constexpr std::uint32_t kMaxHeadBytes = 32 << 10;
constexpr std::size_t kMaxBufferedBytes = 48 << 10;
constexpr std::size_t kReadBytes = 4 << 10;

// Lets any thread resume the one coroutine that waits here. A ring with no waiter is kept for the
// next wait, so a wait may end for an old reason. It always passes through the event loop, which
// stops a busy connection from starving the others.
class Doorbell : public std::enable_shared_from_this<Doorbell> {
 public:
  explicit Doorbell(const Executor& executor) : executor_(executor) {}

  void ring() {
    const std::lock_guard lock(mutex_);
    if (executor_) asio::post(*executor_, [self = shared_from_this()] { self->answer(); });
  }

  // Makes ring() do nothing, so that it is safe even once the server is gone.
  void disconnect() {
    const std::lock_guard lock(mutex_);
    executor_.reset();
  }

  Task<> wait() {
    if (std::exchange(missed_, false)) ring();
    return asio::async_initiate<decltype(kAwait), void()>(
        [this](auto handler) { waiter_.emplace(std::move(handler)); }, kAwait);
  }

 private:
  void answer() {
    missed_ = !waiter_;
    if (missed_) return;
    auto resume = *std::move(waiter_);
    waiter_.reset();
    resume();
  }

  std::mutex mutex_;
  std::optional<Executor> executor_;
  // Never assigned to: in Boost 1.81 a handler's move assignment recurses without end.
  std::optional<asio::any_completion_handler<void()>> waiter_;
  bool missed_ = false;
};

// As opposed to the connection having been closed or broken.
bool is_malformed(const ErrorCode& error) {
  using enum beast::http::error;
  return error.category() == make_error_code(bad_method).category() && error != end_of_stream &&
         error != partial_message;
}

}  // namespace

// One coroutine reads requests and writes replies. Beside it, a timer enforces the deadline, and
// while a reply is being made a watcher notices if the client leaves.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Connections& owner)
      : owner_(owner),
        options_(owner.options_),
        router_(owner.router_),
        socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        doorbell_(std::make_shared<Doorbell>(socket_.get_executor())) {}

  void start() {
    ErrorCode ignored;
    std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    owner_.open_.insert(this);
    enforce_deadline();
    asio::co_spawn(socket_.get_executor(), run(),
                   [self = shared_from_this()](const std::exception_ptr& /*logged*/) {
                     self->close();
                     self->doorbell_->disconnect();
                     self->owner_.open_.erase(self.get());
                   });
  }

  // Whatever the coroutine is waiting for then fails or returns.
  void close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    doorbell_->ring();
  }

 private:
  Task<> run() {
    try {
      do {
        co_await exchange();
      } while (keep_alive_ && socket_.is_open());
      co_await linger();
    } catch (const std::exception& error) {
      log::error("dropped an HTTP connection: {}", error.what());
    }
  }

  Task<> exchange() {
    request_ = {};
    keep_alive_ = false;
    const std::optional<Response> refusal = co_await read_request();
    if (refusal) {
      co_await send(*refusal);
    } else if (socket_.is_open()) {
      replying_ = true;
      watch_for_hangup();
      co_await reply();
      replying_ = false;
      ErrorCode ignored;
      std::ignore = socket_.cancel(ignored);
    }
  }

  // Fills request_, or returns a refusal, or closes the socket.
  Task<std::optional<Response>> read_request() {
    Parser parser;
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(options_.max_body_bytes);
    ErrorCode error;
    auto token = asio::redirect_error(kAwait, error);

    input_.reserve(kReadBytes);  // Beast reads no more at a time than the buffer has room for
    expire_after(options_.idle_timeout);
    co_await beast::http::async_read_header(socket_, input_, parser, token);
    auto& message = parser.get();
    request_.id = request_id(message["x-request-id"]);
    if (error) co_return refuse_unreadable(error);
    if (message.count(beast::http::field::transfer_encoding) > 0 && !parser.chunked()) {
      co_return refuse_unreadable(beast::http::error::bad_transfer_encoding);
    }

    chunked_replies_ = message.version() >= 11;
    const bool expects = beast::iequals(message[beast::http::field::expect], "100-continue");
    if (expects && chunked_replies_ && !parser.is_done()) {
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    if (parser.content_length().value_or(0) > kMaxBufferedBytes) input_.reserve(kMaxBufferedBytes);
    expire_after(options_.transfer_timeout);
    if (!parser.is_done()) co_await beast::http::async_read(socket_, input_, parser, token);
    if (error) co_return refuse_unreadable(error);

    deadline_ = Clock::time_point::max();
    keep_alive_ = parser.keep_alive();
    request_.method = message.method_string();
    request_.path = target_path(message.target());
    request_.body = std::move(message.body());
    request_.arrival = Clock::now();
    request_.wake = [doorbell = doorbell_] { doorbell->ring(); };
    co_return std::nullopt;
  }

  std::optional<Response> refuse_unreadable(const ErrorCode& error) {
    if (error == beast::http::error::body_limit) {
      return router_.refusal(413, fmt::format("the request's body is over the limit of {} bytes",
                                              options_.max_body_bytes));
    }
    if (error == beast::http::error::header_limit) {
      return router_.refusal(
          431, fmt::format("the request's headers are over the limit of {} bytes", kMaxHeadBytes));
    }
    if (is_malformed(error)) return router_.refusal(400, "malformed HTTP: " + error.message());
    close();
    return std::nullopt;
  }

  Task<> reply() {
    const Route route = router_.find(request_);
    Reply result;
    const std::function<void()> handle = [&] {
      result = guarded([&] { return route.handler(request_); });
      std::string().swap(request_.body);
    };
    if (route.thread == RunOn::kWorker) {
      co_await on_worker(handle);
    } else {
      handle();
    }

    if (auto* stream = std::get_if<std::unique_ptr<EventStream>>(&result)) {
      co_await send_events(**stream);
    } else if (auto* pending = std::get_if<std::unique_ptr<PendingResponse>>(&result)) {
      co_await send_when_ready(**pending);
    } else {
      co_await send(std::get<Response>(result));
    }
  }

  template <class Make>
  Reply guarded(const Make& make) const {
    try {
      return make();
    } catch (const std::exception& error) {
      return router_.refusal(error);
    }
  }

  // Waits for the task even if the client leaves, because it refers to the caller's frame.
  Task<> on_worker(const std::function<void()>& task) {
    std::atomic<bool> done = false;
    owner_.workers_.post([&task, &done, doorbell = doorbell_] {
      task();
      done = true;
      doorbell->ring();
    });
    while (!done) co_await doorbell_->wait();
  }

  Task<> send_when_ready(PendingResponse& pending) {
    while (socket_.is_open() && !pending.poll()) co_await doorbell_->wait();
    if (!socket_.is_open()) co_return;
    Reply result;
    const std::function<void()> finish = [&] {
      result = guarded([&] { return pending.finish(); });
    };
    co_await on_worker(finish);
    co_await send(std::get<Response>(result));
  }

  Task<> send_events(EventStream& stream) {
    Response head;
    head.content_type = "text/event-stream; charset=utf-8";
    head.headers.emplace_back("Cache-Control", "no-cache");
    head.headers.emplace_back("X-Accel-Buffering", "no");  // for nginx
    keep_alive_ = keep_alive_ && chunked_replies_;
    const Framing framing = chunked_replies_ ? Framing::kChunked : Framing::kUntilClose;
    std::string data = format_head(head, framing, keep_alive_, request_.id);
    co_await write(data);

    while (socket_.is_open()) {
      data.clear();
      const bool ended = stream.poll(data);
      if (chunked_replies_) make_chunk(data, ended);
      co_await write(data);
      if (ended) break;
      co_await doorbell_->wait();
    }
  }

  Task<> send(const Response& response) {
    const std::string head =
        format_head(response, Framing::kContentLength, keep_alive_, request_.id);
    co_await write(head, request_.method == "HEAD" ? std::string_view() : response.body);
  }

  // Closes the socket on failure. Nearly every write fits the kernel's buffer, and so costs one
  // system call and no trip through the event loop.
  Task<> write(std::string_view first, std::string_view second = {}) {
    while (socket_.is_open() && first.size() + second.size() > 0) {
      ErrorCode error;
      const std::size_t sent = write_some(first, second, error);
      const std::size_t of_first = std::min(sent, first.size());
      first.remove_prefix(of_first);
      second.remove_prefix(sent - of_first);
      if (error == asio::error::would_block) {
        expire_after(options_.transfer_timeout);
        co_await socket_.async_wait(Socket::wait_write, asio::redirect_error(kAwait, error));
        deadline_ = Clock::time_point::max();
      }
      if (error) close();
    }
  }

  std::size_t write_some(std::string_view first, std::string_view second, ErrorCode& error) {
    const std::array<asio::const_buffer, 2> pieces = {asio::buffer(first), asio::buffer(second)};
    return socket_.write_some(pieces, error);
  }

  // Closing with unread input would reset the connection, and the client could lose the reply.
  Task<> linger() {
    ErrorCode error;
    std::ignore = socket_.shutdown(Socket::shutdown_send, error);
    expire_after(options_.transfer_timeout);
    input_.clear();
    while (!error) {
      co_await socket_.async_read_some(input_.prepare(kMaxHeadBytes),
                                       asio::redirect_error(kAwait, error));
    }
  }

  // The end of the input is behind any pipelined request, so that has to be read and kept. A client
  // that pipelines more than the buffer holds is noticed only when a write fails.
  void watch_for_hangup() {
    if (input_.size() + kReadBytes > kMaxBufferedBytes) return;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this()](ErrorCode error) {
      if (error || !self->replying_) return;
      self->input_.commit(self->socket_.read_some(self->input_.prepare(kReadBytes), error));
      if (error && error != asio::error::would_block) {
        self->close();
      } else {
        self->watch_for_hangup();
      }
    });
  }

  void expire_after(Clock::duration timeout) { deadline_ = Clock::now() + timeout; }

  // Never sleeps past a deadline that could be set meanwhile, so setting one is only a store.
  void enforce_deadline() {
    const auto shortest = std::min(options_.idle_timeout, options_.transfer_timeout);
    timer_.expires_at(std::min(deadline_, Clock::now() + shortest));
    timer_.async_wait([self = shared_from_this()](const ErrorCode& /*cancelled*/) {
      if (Clock::now() >= self->deadline_) self->close();
      if (self->socket_.is_open()) self->enforce_deadline();
    });
  }

  Connections& owner_;
  const ServerOptions& options_;
  const Router& router_;
  Socket socket_;
  Timer timer_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::shared_ptr<Doorbell> doorbell_;
  beast::flat_buffer input_{kMaxBufferedBytes};

  Request request_;
  bool keep_alive_ = false;
  bool chunked_replies_ = false;
  bool replying_ = false;
};

Connections::Connections(ServerOptions options, Router router, WorkerPool& workers)
    : options_(std::move(options)), router_(std::move(router)), workers_(workers) {}

void Connections::serve(Socket socket) {
  std::make_shared<Connection>(std::move(socket), *this)->start();
}

void Connections::close_all() {
  for (Connection* connection : open_) connection->close();
}

}  // namespace sluice::server::http
