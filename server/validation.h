// The checks and defaults that every protocol shares. Each throws a RequestError whose message
// starts with the field's name, unless the fault is a context overflow.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "scheduler/sampling_params.h"
#include "server/generation_config.h"
#include "server/request.h"

namespace sluice::server {

inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr std::size_t kMaxChoices = 1024;            // over all of a request's prompts
inline constexpr std::int64_t kMaxPromptTokens = 16 << 20;  // over all of its choices
inline constexpr std::size_t kMaxMessages = 100'000;
inline constexpr std::size_t kMaxStopStrings = 256;
inline constexpr std::size_t kMaxStopStringBytes = 1024;
inline constexpr std::size_t kMaxStopTokens = 1024;
inline constexpr std::size_t kMaxLogitBiases = 8192;
inline constexpr std::size_t kMaxFormatChoices = 10'000;
inline constexpr std::size_t kMaxCacheSaltBytes = 1024;

struct ModelLimits {
  int vocab_size = 0;
  int max_logprobs = 0;
  bool shared = false;  // by several API keys
};

// Everything that can be checked before the prompts are tokenized.
void check_request(const GenerationRequest& request, const ModelLimits& limits);

// The part of that which needs no model.
void check_sampling_ranges(const GenerationOptions& options);

std::vector<TokenId> checked_token_ids(const RawTokenIds& ids, int vocab_size,
                                       std::string_view field);

// Fills in the defaults of checked options. The seed and the choice are left to the caller.
scheduler::SamplingParams resolve_sampling(const GenerationOptions& options,
                                           const GenerationConfig& config, int vocab_size);

// The model's end tokens that it can give.
std::vector<TokenId> eos_tokens(const GenerationConfig& config, int vocab_size);

// Truncates `prompt` if the request asks for that, and returns how many tokens may follow it.
// `field` is where the prompt came from.
int fit_to_context(std::vector<TokenId>& prompt, std::string_view field,
                   const GenerationRequest& request, const SamplingDefaults& defaults,
                   int max_model_len);

}  // namespace sluice::server
