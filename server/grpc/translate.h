// Between sluice.v1's messages and the pipeline's types. Bad requests throw RequestError.
#pragma once

#include <span>
#include <string>

#include "server/generation.h"
#include "server/reply.h"
#include "server/request.h"
#include "sluice/v1/inference.pb.h"

namespace sluice::server {

class Pipeline;

GenerationRequest to_generation_request(const v1::GenerateRequest& message);

// Writes the one response, or the stream of them, to a request.
class ResponseEncoder {
 public:
  ResponseEncoder(const Pipeline& pipeline, std::string id, bool return_prompt_token_ids);

  // `deltas` is all that `generation` has returned since the last call, and is not empty.
  v1::GenerateResponse encode(std::span<const Delta> deltas, const Generation& generation);

 private:
  const Pipeline& pipeline_;
  std::string id_;
  bool return_prompt_token_ids_;
  bool first_ = true;
};

v1::TokenizeResponse answer(const Pipeline& pipeline, const v1::TokenizeRequest& request);
v1::DetokenizeResponse answer(const Pipeline& pipeline, const v1::DetokenizeRequest& request);
v1::ModelInfo answer(const Pipeline& pipeline, const v1::GetModelInfoRequest& request);

}  // namespace sluice::server
