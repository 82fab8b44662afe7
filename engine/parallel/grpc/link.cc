#include "engine/parallel/link.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <thread>

#include "base/error.h"
#include "engine/parallel/grpc/wire.h"
#include "engine/parallel/queue.h"
#include "sluice/cluster/v1/cluster.grpc.pb.h"

namespace sluice::engine::parallel {
namespace {

using std::chrono::milliseconds;
using std::chrono::system_clock;

// Far above a step's prompt scores, or its admissions of very long prompts.
constexpr int kMaxMessageBytes = 1 << 28;
constexpr milliseconds kRedialPeriod{200};
constexpr milliseconds kLastWords{1000};

std::string target(const std::string& host, int port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

// From "ipv4:10.0.0.1:80" or "ipv6:[::1]:80", whose brackets may be percent-encoded.
std::string address_in(const std::string& uri) {
  const std::size_t begin = uri.find(':') + 1;
  const std::string host = uri.substr(begin, uri.rfind(':') - begin);
  const std::size_t bracket = host.starts_with('[') ? 1 : host.starts_with("%5B") ? 3 : 0;
  return host.substr(bracket, host.size() - (2 * bracket));
}

// Either end of a call. Writes block while the peer does not read, so they have a thread.
template <class Context, class Stream>
class StreamLink : public Link {
 public:
  StreamLink(Context& context, Stream& stream) : context_(context), stream_(stream) {}
  ~StreamLink() override { flush(); }

  std::string peer() const override { return address_in(context_.peer()); }
  void send(Message message) override { outbox_.push(std::move(message)); }
  void close() final { context_.TryCancel(); }

  std::optional<Message> receive() override {
    if (!stream_.Read(&incoming_)) return std::nullopt;
    return decode(incoming_);
  }

 protected:
  void flush() {
    outbox_.close();
    if (writer_.joinable()) writer_.join();
  }

 private:
  void write() {
    while (const std::optional<Message> message = outbox_.pop()) {
      if (!stream_.Write(encode(*message))) break;
    }
    outbox_.close();
  }

  Context& context_;
  Stream& stream_;
  wire::Envelope incoming_;
  Queue<Message> outbox_;
  std::thread writer_{[this] { write(); }};
};

using ClientStream = grpc::ClientReaderWriter<wire::Envelope, wire::Envelope>;
using ServerStream = grpc::ServerReaderWriter<wire::Envelope, wire::Envelope>;

struct Call {
  explicit Call(const std::shared_ptr<grpc::Channel>& channel)
      : stream(wire::Cluster::NewStub(channel)->Join(&context)) {}

  grpc::ClientContext context;  // keeps the channel alive
  std::unique_ptr<ClientStream> stream;
};

class ClientLink final : Call, public StreamLink<grpc::ClientContext, ClientStream> {
 public:
  explicit ClientLink(const std::shared_ptr<grpc::Channel>& channel)
      : Call(channel), StreamLink(context, *stream) {}

  ~ClientLink() override {
    close();
    flush();
    static_cast<void>(stream->Finish());
  }
};

class GrpcListener final : public Listener, public wire::Cluster::Service {
 public:
  GrpcListener(const std::string& address, std::function<void(Link&)> handler)
      : handler_(std::move(handler)) {
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddListeningPort(address, grpc::InsecureServerCredentials());
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_)
      throw Error("cannot listen on {}; check --master-addr and --master-port", address);
  }

  ~GrpcListener() override { server_->Shutdown(system_clock::now() + kLastWords); }

  grpc::Status Join(grpc::ServerContext* context, ServerStream* stream) override {
    StreamLink link(*context, *stream);
    handler_(link);
    return grpc::Status::OK;
  }

 private:
  std::function<void(Link&)> handler_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<Listener> listen(const std::string& host, int port,
                                 const std::function<void(Link&)>& handler) {
  return std::make_unique<GrpcListener>(target(host, port), handler);
}

std::unique_ptr<Link> dial(const std::string& host, int port,
                           const std::function<bool()>& keep_trying) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // one that is set is meant for downloads
  // The leader, or even its name, may not exist yet. gRPC's own waits would grow to minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRedialPeriod.count());
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kRedialPeriod.count());
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  const std::shared_ptr<grpc::Channel> channel = grpc::CreateCustomChannel(
      "dns:///" + target(host, port), grpc::InsecureChannelCredentials(), arguments);
  while (!channel->WaitForConnected(system_clock::now() + kRedialPeriod)) {
    if (!keep_trying()) return nullptr;
  }
  return std::make_unique<ClientLink>(channel);
}

}  // namespace sluice::engine::parallel
