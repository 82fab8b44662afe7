// Between the Open Inference Protocol's messages and the pipeline's types, with the tensors of
// Triton's vLLM back end. Bad requests throw RequestError.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inference/open_inference.pb.h"
#include "server/generation.h"
#include "server/reply.h"
#include "server/request.h"

namespace sluice::server {

class Pipeline;
class InputTensors;

// See generate_call.h.
class TensorCodec {
 public:
  using Request = inference::ModelInferRequest;
  using Response = inference::ModelInferResponse;

  explicit TensorCodec(Pipeline& pipeline, bool may_stream = false)
      : pipeline_(pipeline), may_stream_(may_stream) {}

  std::unique_ptr<Generation> start(const Request& message, RequestContext context,
                                    WakeCallback wake);
  Response encode(std::span<const Delta> deltas, const Generation& generation);

  bool streams() const { return streams_; }  // whether the request asked for its reply in pieces

 private:
  // What each piece repeats about a choice.
  struct Progress {
    std::string_view finish_reason = "None";
    double logprob = 0;
  };

  bool wants(std::string_view output) const;
  void choose_outputs(const Request& message, const InputTensors& inputs);
  std::unique_ptr<Generation> generate(const Request& message, const InputTensors& inputs,
                                       RequestContext context, WakeCallback wake);
  void add_text_outputs(std::span<const Delta> deltas, Response& response);

  Pipeline& pipeline_;
  bool may_stream_;
  bool streams_ = false;
  std::string id_;
  std::vector<std::string_view> outputs_;
  std::vector<Progress> choices_;
};

inference::ModelReadyResponse answer(const Pipeline& pipeline,
                                     const inference::ModelReadyRequest& request);
inference::ServerMetadataResponse answer(const Pipeline& pipeline,
                                         const inference::ServerMetadataRequest& request);
inference::ModelMetadataResponse answer(const Pipeline& pipeline,
                                        const inference::ModelMetadataRequest& request);

}  // namespace sluice::server
