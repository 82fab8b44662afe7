// A request for text, as any protocol hands it over. Fields keep their OpenAI and vLLM names,
// which is how errors refer to them. Numbers are wide, so that no protocol narrows one unchecked.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "scheduler/request.h"
#include "server/chat/conversation.h"
#include "server/output_format.h"

namespace sluice::server {

using RawTokenIds = std::vector<std::int64_t>;  // not yet checked against the vocabulary
using Prompt = std::variant<std::string, RawTokenIds, Conversation>;

struct TokenBias {
  std::int64_t token = 0;
  double bias = 0;
};

// What is left empty comes from the model's generation_config.json, or is neutral.
struct GenerationOptions {
  std::int64_t n = 1;                      // choices per prompt
  std::optional<std::int64_t> max_tokens;  // 0 only reads the prompt; empty fills the context
  std::int64_t min_tokens = 0;

  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<std::int64_t> top_k;  // 0 and -1 keep all
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::vector<TokenBias> logit_bias;
  std::optional<std::uint64_t> seed;  // asks for exactness too; empty draws one at random

  std::vector<std::string> stop;
  RawTokenIds stop_token_ids;
  bool ignore_eos = false;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;

  // Present to score output or prompt tokens; the value is how many alternatives to list.
  std::optional<std::int64_t> logprobs;
  std::optional<std::int64_t> prompt_logprobs;

  OutputFormat format;
  std::optional<std::int64_t> thinking_token_budget;  // after so many, the reasoning is closed
  bool include_reasoning = true;
};

// What every kind of request has: who asks, and of which model.
struct RequestContext {
  std::string model;  // empty for whichever is served

  std::int64_t priority = 0;       // lower runs first
  scheduler::TenantId tenant = 0;  // whose API key it came with
  std::string cache_salt;  // only a tenant's requests with equal salts share the prefix cache

  // For the log.
  std::string id;
  std::string trace_id;
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
};

struct GenerationRequest : RequestContext {
  std::vector<Prompt> prompts;  // choice c of prompt p has the index p * n + c
  GenerationOptions options;

  // Empty means true for text and false for a conversation. Ids are never added to.
  std::optional<bool> add_special_tokens;
  // Keeps only the last so many tokens of each prompt; -1 keeps as many as fit.
  std::optional<std::int64_t> truncate_prompt_tokens;
  // Start each choice's text with its prompt, or with a conversation's final assistant message.
  bool echo = false;
  // Used, and cut to fit the context, if neither the request nor the model sets max_tokens.
  std::optional<int> default_max_tokens;
  // Take max_tokens as a ceiling, which need not fit the context.
  bool cut_max_tokens_to_fit = false;

  scheduler::Pooling pooling = scheduler::Pooling::kNone;  // set by start_embedding() alone
};

}  // namespace sluice::server
