#include "server/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <stop_token>
#include <thread>

#include "base/error.h"
#include "grpc/health/v1/health.pb.h"
#include "server/grpc/services.h"
#include "server/grpc/visit.h"
#include "server/pipeline.h"

namespace sluice::server {
namespace {

constexpr std::chrono::milliseconds kHealthPeriod{100};

// Polls, because a stall is the absence of any event.
void report_health(const std::stop_token& stop, const Pipeline& pipeline,
                   grpc::HealthCheckServiceInterface& health) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  bool serving = true;
  while (!sleep.wait_for(lock, stop, kHealthPeriod, [&] { return stop.stop_requested(); })) {
    const bool was_serving = std::exchange(serving, pipeline.health() == Health::kServing);
    if (serving != was_serving) health.SetServingStatus(serving);
  }
}

std::string address_of(const std::string& host, int port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

grpc_ssl_client_certificate_request_type request_for(ClientCertificates clients) {
  switch (clients) {
    case ClientCertificates::kNotAsked: return GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    case ClientCertificates::kOptional: return GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY;
    case ClientCertificates::kRequired: break;
  }
  return GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
}

std::shared_ptr<grpc::ServerCredentials> credentials_for(const Tls* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(request_for(tls->clients()));
  options.pem_root_certs = tls->pem().authorities;
  options.pem_key_cert_pairs.push_back({tls->pem().key, tls->pem().chain});
  return grpc::SslServerCredentials(options);
}

void set_limits(grpc::ServerBuilder& builder, const ListenOptions& options) {
  const auto set = [&](const char* name, std::int64_t value) {
    const std::int64_t fitted = std::min<std::int64_t>(value, std::numeric_limits<int>::max());
    builder.AddChannelArgument(name, static_cast<int>(fitted));
  };
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_body_bytes));
  set(GRPC_ARG_MAX_METADATA_SIZE, kMaxHeaderBytes);
  set(GRPC_ARG_MAX_CONNECTION_IDLE_MS, options.idle_timeout.count());
  set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, options.header_timeout.count());
}

void guard_reflection(grpc::ServerBuilder& builder, const Gate& gate) {
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> guards;
  guards.push_back(std::make_unique<ReflectionGuard>(gate));
  builder.experimental().SetInterceptorCreators(std::move(guards));
}

}  // namespace

class GrpcServer::Impl {
 public:
  Impl(Pipeline& pipeline, const ListenOptions& options, int port)
      : dispatcher_(pipeline, options), inference_(dispatcher_), open_inference_(dispatcher_) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::health::v1::HealthCheckRequest::descriptor();  // links it in, for reflection to find
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();

    grpc::ServerBuilder builder;
    // Otherwise a second server would share the port in silence, and take half of the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    set_limits(builder, options);
    guard_reflection(builder, *options.gate);
    const std::string address = address_of(options.host, port);
    builder.AddListeningPort(address, credentials_for(options.tls.get()), &port_);
    builder.RegisterService(&inference_);
    builder.RegisterService(&open_inference_);
    server_ = builder.BuildAndStart();
    if (!server_) {
      throw Error("cannot listen for gRPC on {}; choose another --grpc-port", address);
    }

    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus(v1::Inference::service_full_name(), true);
    health.SetServingStatus(inference::GRPCInferenceService::service_full_name(), true);
    health_reporter_ = std::jthread(report_health, std::cref(pipeline), std::ref(health));
  }

  int port() const { return port_; }

  void stop(std::chrono::milliseconds grace) {
    health_reporter_ = {};
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + grace);
  }

 private:
  Dispatcher dispatcher_;
  InferenceService inference_;
  OpenInferenceService open_inference_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::jthread health_reporter_;
};

GrpcServer::GrpcServer(Pipeline& pipeline, const ListenOptions& options, int port)
    : impl_(std::make_unique<Impl>(pipeline, options, port)) {}

GrpcServer::~GrpcServer() { stop({}); }

int GrpcServer::port() const { return impl_->port(); }

void GrpcServer::stop(std::chrono::milliseconds grace) { impl_->stop(grace); }

}  // namespace sluice::server
