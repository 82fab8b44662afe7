#include "server/http/connection.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/any_completion_handler.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <mutex>
#include <optional>

#include "base/log.h"
#include "base/worker_pool.h"
#include "server/http/channel.h"
#include "server/http/wire.h"

namespace sluice::server::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;

using Clock = std::chrono::steady_clock;
using Field = beast::http::field;
using ErrorCode = boost::system::error_code;
using Parser = beast::http::request_parser<beast::http::string_body>;
using Status = Transfer::Status;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

template <class T = void>
using Task = asio::awaitable<T, Executor>;
constexpr asio::use_awaitable_t<Executor> kAwait;

constexpr std::size_t kMaxBufferedBytes = 48 << 10;
constexpr std::size_t kReadBytes = 4 << 10;
constexpr std::size_t kBodiesAtOnce = 32;  // of the largest size

// Past the limit, so many connections are still read: to answer probes, and to tell others to
// retry.
constexpr int kMaxSurplusConnections = 1024;

// Well inside the 60 s after which most proxies drop a silent connection.
constexpr std::chrono::milliseconds kUsualPingInterval = std::chrono::seconds(15);

constexpr int kClientLeft = 499;  // nginx's status, for the log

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

// Breaks one stream's silences. A busy stream sets the timer once an interval, not once an event.
class Pinger {
 public:
  Pinger(const Executor& executor, std::shared_ptr<Doorbell> doorbell, const ListenOptions& options)
      : timer_(executor),
        doorbell_(std::move(doorbell)),
        comments_(options.sse_keep_alive_interval.count() > 0),
        interval_(comments_ ? options.sse_keep_alive_interval : kUsualPingInterval) {}

  // Takes what each poll gave, and rings for another poll when a ping falls due.
  void after_poll(EventStream& stream, std::string& events) {
    const Clock::time_point now = Clock::now();
    if (events.empty() && now >= due_) {
      stream.ping(events);
      if (events.empty() && comments_) events = ": keep-alive\n\n";
    }
    if (!events.empty() || now >= due_) due_ = now + interval_;
    if (timer_.expiry() > now) return;
    timer_.expires_at(due_);
    timer_.async_wait([doorbell = doorbell_](const ErrorCode& cancelled) {
      if (!cancelled) doorbell->ring();
    });
  }

 private:
  Timer timer_;
  std::shared_ptr<Doorbell> doorbell_;
  bool comments_;
  Clock::duration interval_;
  Clock::time_point due_ = Clock::now() + interval_;
};

// What a connection knows of its current request, and the route does not.
struct Visit {
  Route route;
  Headers cors_headers;
  std::string key;  // its name
  Quota::Place pass;
  int status = 0;  // until a request has come
};

}  // namespace

// One coroutine reads requests and writes replies. Beside it, a timer enforces the deadline, and
// while a reply is being made a watcher notices if the client leaves.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Connections& owner, Quota::Place place, bool is_surplus)
      : owner_(owner),
        options_(owner.options_),
        router_(owner.router_),
        place_(std::move(place)),
        is_surplus_(is_surplus),
        socket_(std::move(socket)),
        channel_(socket_.native_handle(), options_.tls.get()),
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
                     self->count_body(0);
                     self->place_.reset();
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
    const std::optional<Response> early_reply = co_await read_request();
    if (early_reply) {
      std::string().swap(request_.body);
      count_body(0);
      co_await send(*early_reply);
    } else if (socket_.is_open()) {
      replying_ = true;
      watch_for_hangup();
      co_await reply();
      replying_ = false;
      ErrorCode ignored;
      std::ignore = socket_.cancel(ignored);
    }
    report(std::exchange(visit_, {}));
  }

  // Fills request_, or returns a reply that needs no route, or closes the socket.
  Task<std::optional<Response>> read_request() {
    co_await wait_for_request();
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(options_.max_body_bytes);
    ErrorCode error;
    while (!error && !parser.is_header_done()) error = co_await parse_some(parser);
    if (!socket_.is_open()) co_return std::nullopt;

    note_head(parser.get());
    if (!error && parser.get().count(Field::transfer_encoding) > 0 && !parser.chunked()) {
      error = beast::http::error::bad_transfer_encoding;
    }
    if (error) co_return refuse_unreadable(error);

    // A stranger's body is never read, let alone kept.
    std::optional<Response> early_reply = admit(parser.get());
    if (!early_reply && !parser.is_done()) early_reply = co_await read_body(parser);
    deadline_ = Clock::time_point::max();
    keep_alive_ = parser.is_done() && parser.keep_alive() && !is_surplus_;
    request_.body = std::move(parser.get().body());
    request_.arrival = Clock::now();
    co_return early_reply;
  }

  // Until its first byte, and then starts the clock for its headers.
  Task<> wait_for_request() {
    const auto for_headers = std::min(options_.header_timeout, options_.idle_timeout);
    if (input_.size() == 0 && !channel_.has_decrypted_input()) {
      expire_after(is_surplus_ ? for_headers : options_.idle_timeout);
      co_await wait_for(Socket::wait_read);
    }
    expire_after(for_headers);
  }

  void note_head(const Parser::value_type& head) {
    chunked_replies_ = head.version() >= 11;
    request_.method = head.method_string();
    request_.path = target_path(head.target());
    request_.id = request_id(head["x-request-id"]);
    request_.trace_id = trace_id_of(head["traceparent"]);
    request_.wake = [doorbell = doorbell_] { doorbell->ring(); };
    visit_.cors_headers = options_.cors.reply_headers(head[Field::origin]);
    visit_.status = kClientLeft;
  }

  // Finds the request's route and lets it in, or answers in the route's place.
  std::optional<Response> admit(const Parser::value_type& head) {
    const Cors::Preflight preflight{head[Field::origin], head[Field::access_control_request_method],
                                    head[Field::access_control_request_headers]};
    if (request_.method == "OPTIONS" && !preflight.origin.empty() && !preflight.method.empty()) {
      std::optional<Headers> approval = options_.cors.approve(preflight);
      if (approval) return Response{.headers = *std::move(approval), .body = "{}"};
      return refusal(403, "this cross-origin request is not allowed; see --allowed-origins");
    }
    visit_.route = router_.find(request_);
    try {
      pass_gate({head[Field::authorization], head["x-api-key"]});
    } catch (const RequestError& error) {
      return refusal(error);
    }
    return std::nullopt;
  }

  void pass_gate(const Credentials& credentials) {
    const Audience audience = visit_.route.audience;
    if (audience == Audience::kAnyone) return;
    if (audience == Audience::kMonitors && !options_.monitors_need_key) return;
    request_.tenant = options_.gate->identify(credentials);
    visit_.key = options_.gate->name_of(request_.tenant);
    if (audience == Audience::kMonitors) return;
    if (is_surplus_) {
      throw RequestError(Fault::kUnavailable, "", "the server is at its limit of {} connections",
                         options_.max_connections);
    }
    visit_.pass = options_.gate->admit(request_.tenant);
  }

  // Returns a refusal, if any.
  Task<std::optional<Response>> read_body(Parser& parser) {
    const bool is_large =
        parser.chunked() || parser.content_length().value_or(0) > kMaxBufferedBytes;
    if (is_large && visit_.route.audience != Audience::kKeyHolders) {
      co_return refusal(413, "this route needs no body");
    }
    if (chunked_replies_ && beast::iequals(parser.get()[Field::expect], "100-continue")) {
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    if (is_large) input_.reserve(kMaxBufferedBytes);
    expire_after(options_.transfer_timeout);
    parser.eager(true);
    while (!parser.is_done()) {
      const ErrorCode error = co_await parse_some(parser);
      if (!socket_.is_open()) break;
      if (error) co_return refuse_unreadable(error);
      count_body(parser.get().body().size());
      if (owner_.body_bytes_ > kBodiesAtOnce * options_.max_body_bytes && body_bytes_ > 0) {
        co_return refusal(
            RequestError(Fault::kUnavailable, "", "too many large requests are arriving at once"));
      }
    }
    co_return std::nullopt;
  }

  // Small ones do not count, so large ones cannot shut them out.
  void count_body(std::size_t bytes) {
    owner_.body_bytes_ -= body_bytes_;
    body_bytes_ = bytes > kMaxBufferedBytes ? bytes : 0;
    owner_.body_bytes_ += body_bytes_;
  }

  template <class... Cause>
  Response refusal(const Cause&... cause) const {
    return router_.refusal(request_, cause...);
  }

  Response refuse_unreadable(const ErrorCode& error) const {
    if (error == beast::http::error::body_limit) {
      return refusal(413, fmt::format("the request's body is over the limit of {} bytes",
                                      options_.max_body_bytes));
    }
    if (error == beast::http::error::header_limit) {
      return refusal(431, fmt::format("the request's headers are over the limit of {} bytes",
                                      kMaxHeaderBytes));
    }
    return refusal(400, "malformed HTTP: " + error.message());
  }

  // Gives the parser what is buffered, or else reads more for the next call.
  Task<ErrorCode> parse_some(Parser& parser) {
    ErrorCode error = beast::http::error::need_more;
    if (input_.size() > 0) input_.consume(parser.put(input_.data(), error));
    if (error != beast::http::error::need_more) co_return error;
    if (input_.size() == kMaxBufferedBytes) co_return beast::http::error::buffer_overflow;

    // Waiting comes first, so that a client which never pauses cannot keep the thread.
    Transfer transfer{channel_.has_decrypted_input() ? Status::kMoved : Status::kAwaitReadable};
    do {
      if (transfer.status == Status::kAwaitReadable) co_await wait_for(Socket::wait_read);
      if (transfer.status == Status::kAwaitWritable) co_await wait_for(Socket::wait_write);
      transfer = read_some();
    } while (transfer.bytes == 0 && socket_.is_open());
    co_return socket_.is_open() ? ErrorCode() : ErrorCode(beast::http::error::end_of_stream);
  }

  // Into input_, which must have room. Closes the socket at the end of the input.
  Transfer read_some() {
    if (!socket_.is_open()) return {Status::kEnded};
    const std::size_t room = std::max(kReadBytes, input_.capacity() - input_.size());
    const auto space = input_.prepare(std::min(room, kMaxBufferedBytes - input_.size()));
    const Transfer transfer = channel_.read({static_cast<char*>(space.data()), space.size()});
    input_.commit(transfer.bytes);
    if (transfer.status == Status::kEnded) close();
    return transfer;
  }

  // Closes the socket on failure.
  Task<> wait_for(Socket::wait_type readiness) {
    ErrorCode error;
    co_await socket_.async_wait(readiness, asio::redirect_error(kAwait, error));
    if (error) close();
  }

  Task<> reply() {
    Reply result;
    const std::function<void()> handle = [&] {
      result = guarded([&] { return visit_.route.handler(request_); });
      std::string().swap(request_.body);
    };
    if (visit_.route.thread == RunOn::kWorker) {
      co_await on_worker(handle);
    } else {
      handle();
    }
    count_body(0);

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
      return refusal(error);
    }
  }

  // Waits for the task even if the client leaves, because it refers to the caller's frame.
  Task<> on_worker(const std::function<void()>& task) {
    std::atomic<bool> done = false;
    owner_.workers_->post([&task, &done, doorbell = doorbell_] {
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
    std::string data = begin_reply(head, framing);
    co_await write(data);

    Pinger pinger(socket_.get_executor(), doorbell_, options_);
    while (socket_.is_open()) {
      data.clear();
      const bool ended = stream.poll(data);
      if (!ended) pinger.after_poll(stream, data);
      if (chunked_replies_) make_chunk(data, ended);
      co_await write(data);
      if (ended) break;
      co_await doorbell_->wait();
    }
  }

  Task<> send(const Response& response) {
    const std::string head = begin_reply(response, Framing::kContentLength);
    co_await write(head, request_.method == "HEAD" ? std::string_view() : response.body);
  }

  std::string begin_reply(const Response& response, Framing framing) {
    keep_alive_ = keep_alive_ && owner_.keeps_alive_;
    if (socket_.is_open()) visit_.status = response.status;
    return format_head(response, framing, keep_alive_, request_.id, visit_.cors_headers);
  }

  void report(const Visit& visit) const {
    if (visit.status == 0 || !options_.on_exchange) return;
    options_.on_exchange({.method = request_.method,
                          .path = request_.path,
                          .status = visit.status,
                          .id = request_.id,
                          .trace_id = request_.trace_id,
                          .key = visit.key,
                          .arrival = request_.arrival});
  }

  // Closes the socket on failure. Nearly every write fits the kernel's buffer, and so costs one
  // system call and no trip through the event loop.
  Task<> write(std::string_view first, std::string_view second = {}) {
    while (socket_.is_open() && first.size() + second.size() > 0) {
      const Transfer sent = channel_.write(first, second);
      const std::size_t of_first = std::min(sent.bytes, first.size());
      first.remove_prefix(of_first);
      second.remove_prefix(sent.bytes - of_first);
      if (sent.status == Status::kAwaitWritable) {
        expire_after(options_.transfer_timeout);
        co_await wait_for(Socket::wait_write);
        deadline_ = Clock::time_point::max();
      } else if (sent.status != Status::kMoved) {
        close();
      }
    }
  }

  // Closing with unread input would reset the connection, and the client could lose the reply.
  Task<> linger() {
    if (!socket_.is_open()) co_return;
    channel_.end_output();
    expire_after(options_.transfer_timeout);
    input_.clear();
    ErrorCode error;
    while (!error) {
      co_await socket_.async_read_some(input_.prepare(kMaxHeaderBytes),
                                       asio::redirect_error(kAwait, error));
    }
  }

  // The end of the input is behind any pipelined request, so that has to be read and kept. A client
  // that pipelines more than the buffer holds is noticed only when a write fails.
  void watch_for_hangup() {
    if (input_.size() + kReadBytes > kMaxBufferedBytes) return;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this()](const ErrorCode& error) {
      if (error || !self->replying_) return;
      if (self->input_.size() == kMaxBufferedBytes) return;
      const Status status = self->read_some().status;
      if (status == Status::kMoved || status == Status::kAwaitReadable) self->watch_for_hangup();
    });
  }

  void expire_after(Clock::duration timeout) { deadline_ = Clock::now() + timeout; }

  // Never sleeps past a deadline that could be set meanwhile, so setting one is only a store.
  void enforce_deadline() {
    const auto shortest =
        std::min({options_.idle_timeout, options_.header_timeout, options_.transfer_timeout});
    timer_.expires_at(std::min(deadline_, Clock::now() + shortest));
    timer_.async_wait([self = shared_from_this()](const ErrorCode& /*cancelled*/) {
      if (Clock::now() >= self->deadline_) self->close();
      if (self->socket_.is_open()) self->enforce_deadline();
    });
  }

  Connections& owner_;
  const ListenOptions& options_;
  const Router& router_;
  Quota::Place place_;
  bool is_surplus_;
  Socket socket_;
  Channel channel_;
  Timer timer_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::shared_ptr<Doorbell> doorbell_;
  beast::flat_buffer input_{kMaxBufferedBytes};

  Request request_;
  Visit visit_;
  std::size_t body_bytes_ = 0;  // its part of the owner's
  bool keep_alive_ = false;
  bool chunked_replies_ = false;
  bool replying_ = false;
};

Connections::Connections(ListenOptions options, Router router, WorkerPool& workers)
    : options_(std::move(options)), router_(std::move(router)), workers_(&workers) {}

void Connections::serve(Socket socket) {
  Quota::Place place = within_limit_.take(options_.max_connections);
  const bool is_surplus = !place;
  if (is_surplus) place = surplus_.take(kMaxSurplusConnections);
  if (!place) return;
  std::make_shared<Connection>(std::move(socket), *this, std::move(place), is_surplus)->start();
}

void Connections::reroute(Router router, WorkerPool& workers) {
  router_ = std::move(router);
  workers_ = &workers;
}

void Connections::close_all() {
  for (Connection* connection : open_) connection->close();
}

}  // namespace sluice::server::http
