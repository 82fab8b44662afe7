// What a front end asks of the scheduler and what it gets back. Token ids only: no text, no
// protocol.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"
#include "scheduler/constraint.h"
#include "scheduler/sampling_params.h"

namespace sluice::scheduler {

using Clock = std::chrono::steady_clock;
using RequestId = std::uint64_t;
using TenantId = int;  // one of those who share a server, counting from 0

enum class FinishReason : std::uint8_t {
  kStopToken,  // the last of Output::tokens is one of SamplingParams::stop_tokens
  kLength,     // max_tokens, or the end of the context
  kCancelled,  // through its handle
  kNonFinite,  // this sequence's logits held a NaN or infinity
  kDeadEnd,    // its constraint allowed no token
  kAborted,    // the step loop was stopped
  kExecutorLost,
};

// Queue time is scheduled - submitted, prefill is first_token - scheduled, and decode is
// latest - first_token. A moment that a finished request never reached equals `latest`.
struct Timeline {
  Clock::time_point submitted;
  Clock::time_point scheduled;    // first entered a plan
  Clock::time_point first_token;  // first output
  Clock::time_point latest;       // this output
};

// What one step added to one sequence. It has tokens, a finish reason, or both.
struct Output {
  std::vector<TokenId> tokens;
  std::vector<TokenScore> scores;  // one per token, if SamplingParams::logprobs is set
  // If SamplingParams::prompt_logprobs is set, the first output scores every prompt token but the
  // first, unless the request was cut short before then.
  std::vector<TokenScore> prompt_scores;
  std::vector<float> embedding;        // if SamplingParams::pooling is set; not normalized
  int cached_tokens = 0;               // prompt tokens that came from the prefix cache
  std::optional<FinishReason> finish;  // set in the last output, which every request gets
  Timeline timeline;
};

// Runs on the step loop's thread with no lock held, and delays every stream: hand the output to
// another thread and return. It must not throw. It is destroyed, there, after the last output.
using OutputCallback = std::function<void(Output)>;

// One sequence. For n choices, submit n requests that differ in SamplingParams::choice.
struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  int max_tokens = 0;      // 0 only scores the prompt. Output also ends where the context does.
  int priority = 0;        // lower runs first
  TenantId tenant = 0;     // tenants take turns, and share no cached blocks
  std::string cache_salt;  // nor do requests with different salts
  bool exact = false;      // its bits may not depend on other requests, even if that is slower
  std::shared_ptr<TokenConstraint> constraint;  // if any; no other request may share it
  OutputCallback on_output;
};

}  // namespace sluice::scheduler
