#include "server/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

#include "base/error.h"
#include "grpc/health/v1/health.pb.h"
#include "server/grpc/generate_call.h"
#include "server/grpc/status.h"
#include "server/grpc/translate.h"
#include "server/pipeline.h"
#include "sluice/v1/inference.grpc.pb.h"

namespace sluice::server {
namespace {

constexpr std::chrono::milliseconds kHealthPeriod{100};

using Context = grpc::CallbackServerContext;

class InferenceService final : public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Pipeline& pipeline) : pipeline_(pipeline) {}

  grpc::ServerUnaryReactor* Generate(Context* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return std::make_shared<UnaryCall>(*response)->start(pipeline_, pump_, *context, *request);
  }

  grpc::ServerWriteReactor<v1::GenerateResponse>* GenerateStream(
      Context* context, const v1::GenerateRequest* request) override {
    return std::make_shared<StreamCall>()->start(pipeline_, pump_, *context, *request);
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return answer_on_worker(context, request, response);
  }

  grpc::ServerUnaryReactor* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override {
    return answer_on_worker(context, request, response);
  }

  grpc::ServerUnaryReactor* GetModelInfo(Context* context, const v1::GetModelInfoRequest* request,
                                         v1::ModelInfo* response) override {
    return answer_on_worker(context, request, response);
  }

 private:
  template <class Request, class Response>
  grpc::ServerUnaryReactor* answer_on_worker(Context* context, const Request* request,
                                             Response* response) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    pipeline_.workers().post([=, &pipeline = pipeline_] {
      reactor->Finish(context->IsCancelled() ? grpc::Status::CANCELLED : status_of([&] {
        *response = answer(pipeline, *request);
      }));
    });
    return reactor;
  }

  Pipeline& pipeline_;
  std::shared_ptr<WorkerPool> pump_ = std::make_shared<WorkerPool>(1);
};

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

std::string address_of(const GrpcOptions& options) {
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", options.host, options.port)
                 : fmt::format("{}:{}", options.host, options.port);
}

}  // namespace

class GrpcServer::Impl {
 public:
  Impl(Pipeline& pipeline, const GrpcOptions& options) : service_(pipeline) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::health::v1::HealthCheckRequest::descriptor();  // links it in, for reflection to find
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();

    grpc::ServerBuilder builder;
    // Otherwise a second server would share the port in silence, and take half of the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(options.max_request_bytes);
    builder.AddListeningPort(address_of(options), grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (!server_) {
      throw Error("cannot listen for gRPC on {}; choose another --grpc-port", address_of(options));
    }

    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus(v1::Inference::service_full_name(), true);
    health_reporter_ = std::jthread(report_health, std::cref(pipeline), std::ref(health));
  }

  int port() const { return port_; }

  void stop(std::chrono::milliseconds grace) {
    health_reporter_ = {};
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + grace);
  }

 private:
  InferenceService service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::jthread health_reporter_;
};

GrpcServer::GrpcServer(Pipeline& pipeline, const GrpcOptions& options)
    : impl_(std::make_unique<Impl>(pipeline, options)) {}

GrpcServer::~GrpcServer() { stop({}); }

int GrpcServer::port() const { return impl_->port(); }

void GrpcServer::stop(std::chrono::milliseconds grace) { impl_->stop(grace); }

}  // namespace sluice::server
