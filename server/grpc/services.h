// Which kind of call serves each method.
#pragma once

#include <memory>
#include <string_view>

#include "inference/open_inference.grpc.pb.h"
#include "server/grpc/generate_call.h"
#include "server/grpc/open_inference.h"
#include "server/grpc/request_stream.h"
#include "server/grpc/translate.h"
#include "server/grpc/visit.h"
#include "server/pipeline.h"
#include "sluice/v1/inference.grpc.pb.h"

namespace sluice::server {

using CallContext = grpc::CallbackServerContext;

// Starts calls, for every service of one server.
class Dispatcher {
 public:
  Dispatcher(Pipeline& pipeline, const ListenOptions& options)
      : pipeline_(pipeline), entrance_{options} {}

  Health health() const { return pipeline_.health(); }

  template <class Codec>
  grpc::ServerUnaryReactor* run(std::string_view method, CallContext* context,
                                const typename Codec::Request* request,
                                typename Codec::Response* response) {
    return std::make_shared<UnaryCall<Codec>>(Visit(entrance_, *context, method), *response)
        ->start(pipeline_, pump_, *request);
  }

  template <class Codec>
  grpc::ServerWriteReactor<typename Codec::Response>* stream(
      std::string_view method, CallContext* context, const typename Codec::Request* request) {
    return std::make_shared<StreamCall<Codec>>(Visit(entrance_, *context, method))
        ->start(pipeline_, pump_, *request);
  }

  RequestStream* stream_requests(CallContext* context) {
    return std::make_shared<RequestStream>(pipeline_, entrance_, *context)->start(pump_);
  }

  // For a method that does not run the model.
  template <class Request, class Response>
  grpc::ServerUnaryReactor* answer_on_worker(std::string_view method, CallContext* context,
                                             const Request* request, Response* response) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto visit = std::make_shared<Visit>(entrance_, *context, method);
    if (const grpc::Status refusal = visit->enter(); !refusal.ok()) {
      reactor->Finish(visit->leave(refusal));
      return reactor;
    }
    pipeline_.workers().post([=, &pipeline = pipeline_] {
      const auto work = [&] { *response = answer(pipeline, *request); };
      reactor->Finish(visit->leave(visit->attempt(work)));
    });
    return reactor;
  }

 private:
  Pipeline& pipeline_;
  Entrance entrance_;
  std::shared_ptr<WorkerPool> pump_ = std::make_shared<WorkerPool>(1);
};

class InferenceService final : public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Dispatcher& calls) : calls_(calls) {}

  grpc::ServerUnaryReactor* Generate(CallContext* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return calls_.run<GenerateCodec>("Generate", context, request, response);
  }

  grpc::ServerWriteReactor<v1::GenerateResponse>* GenerateStream(
      CallContext* context, const v1::GenerateRequest* request) override {
    return calls_.stream<GenerateCodec>("GenerateStream", context, request);
  }

  grpc::ServerUnaryReactor* Embed(CallContext* context, const v1::EmbedRequest* request,
                                  v1::EmbedResponse* response) override {
    return calls_.run<EmbedCodec>("Embed", context, request, response);
  }

  grpc::ServerUnaryReactor* Tokenize(CallContext* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return calls_.answer_on_worker("Tokenize", context, request, response);
  }

  grpc::ServerUnaryReactor* Detokenize(CallContext* context, const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override {
    return calls_.answer_on_worker("Detokenize", context, request, response);
  }

  grpc::ServerUnaryReactor* GetModelInfo(CallContext* context,
                                         const v1::GetModelInfoRequest* request,
                                         v1::ModelInfo* response) override {
    return calls_.answer_on_worker("GetModelInfo", context, request, response);
  }

 private:
  Dispatcher& calls_;
};

class OpenInferenceService final : public inference::GRPCInferenceService::CallbackService {
 public:
  explicit OpenInferenceService(Dispatcher& calls) : calls_(calls) {}

  grpc::ServerUnaryReactor* ServerLive(CallContext* context,
                                       const inference::ServerLiveRequest* /*request*/,
                                       inference::ServerLiveResponse* response) override {
    const Health health = calls_.health();
    response->set_live(health == Health::kServing || health == Health::kDraining);
    return end_probe(context);
  }

  grpc::ServerUnaryReactor* ServerReady(CallContext* context,
                                        const inference::ServerReadyRequest* /*request*/,
                                        inference::ServerReadyResponse* response) override {
    response->set_ready(calls_.health() == Health::kServing);
    return end_probe(context);
  }

  grpc::ServerUnaryReactor* ModelReady(CallContext* context,
                                       const inference::ModelReadyRequest* request,
                                       inference::ModelReadyResponse* response) override {
    return calls_.answer_on_worker("ModelReady", context, request, response);
  }

  grpc::ServerUnaryReactor* ServerMetadata(CallContext* context,
                                           const inference::ServerMetadataRequest* request,
                                           inference::ServerMetadataResponse* response) override {
    return calls_.answer_on_worker("ServerMetadata", context, request, response);
  }

  grpc::ServerUnaryReactor* ModelMetadata(CallContext* context,
                                          const inference::ModelMetadataRequest* request,
                                          inference::ModelMetadataResponse* response) override {
    return calls_.answer_on_worker("ModelMetadata", context, request, response);
  }

  grpc::ServerUnaryReactor* ModelInfer(CallContext* context,
                                       const inference::ModelInferRequest* request,
                                       inference::ModelInferResponse* response) override {
    return calls_.run<TensorCodec>("ModelInfer", context, request, response);
  }

  grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>*
  ModelStreamInfer(CallContext* context) override {
    return calls_.stream_requests(context);
  }

 private:
  // A probe needs no key, counts against no limit and waits for no worker.
  static grpc::ServerUnaryReactor* end_probe(CallContext* context) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  Dispatcher& calls_;
};

}  // namespace sluice::server
