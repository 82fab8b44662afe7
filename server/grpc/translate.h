// Between sluice.v1's messages and the pipeline's types. Bad requests throw RequestError.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "server/generation.h"
#include "server/reply.h"
#include "server/request.h"
#include "sluice/v1/inference.pb.h"

namespace sluice::server {

class Pipeline;

// For these two, see generate_call.h.
class GenerateCodec {
 public:
  using Request = v1::GenerateRequest;
  using Response = v1::GenerateResponse;

  explicit GenerateCodec(Pipeline& pipeline) : pipeline_(pipeline) {}

  std::unique_ptr<Generation> start(const Request& message, RequestContext context,
                                    WakeCallback wake);
  Response encode(std::span<const Delta> deltas, const Generation& generation);

 private:
  Pipeline& pipeline_;
  std::string id_;
  bool return_prompt_token_ids_ = false;
  bool first_ = true;
};

class EmbedCodec {
 public:
  using Request = v1::EmbedRequest;
  using Response = v1::EmbedResponse;

  explicit EmbedCodec(Pipeline& pipeline) : pipeline_(pipeline) {}

  std::unique_ptr<Generation> start(const Request& message, RequestContext context,
                                    WakeCallback wake);
  Response encode(std::span<const Delta> inputs, const Generation& generation) const;

 private:
  Pipeline& pipeline_;
  std::string id_;
};

v1::TokenizeResponse answer(const Pipeline& pipeline, const v1::TokenizeRequest& request);
v1::DetokenizeResponse answer(const Pipeline& pipeline, const v1::DetokenizeRequest& request);
v1::ModelInfo answer(const Pipeline& pipeline, const v1::GetModelInfoRequest& request);

}  // namespace sluice::server
