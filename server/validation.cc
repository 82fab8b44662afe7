#include "server/validation.h"

#include <algorithm>
#include <limits>
#include <string>

#include "base/error.h"
#include "text/utf8.h"

namespace sluice::server {
namespace {

// Dividing logits by less than this could overflow, and would pick the best token anyway.
constexpr double kGreedyBelow = 1e-5;

template <class... Args>
[[noreturn]] void refuse(std::string_view field, fmt::format_string<Args...> complaint,
                         Args&&... args) {
  throw RequestError(Fault::kInvalid, std::string(field), "{} {}", field,
                     fmt::format(complaint, std::forward<Args>(args)...));
}

template <class T>
void check_range(std::string_view field, std::optional<T> value, T low, T high) {
  if (value && !(*value >= low && *value <= high)) {
    refuse(field, "must be between {} and {}, not {}", low, high, *value);
  }
}

void check_at_least(std::string_view field, std::optional<std::int64_t> value, std::int64_t low) {
  if (value && *value < low) refuse(field, "must be at least {}, not {}", low, *value);
}

void check_count(std::string_view field, std::size_t count, std::size_t limit, const char* unit) {
  if (count > limit) refuse(field, "may have at most {} {}, not {}", limit, unit, count);
}

void check_token_id(std::string_view field, std::int64_t id, int vocab_size) {
  if (id < 0 || id >= vocab_size) {
    refuse(field, "has the token id {}, but this model's ids run from 0 to {}", id, vocab_size - 1);
  }
}

void check_stops(const GenerationOptions& options, int vocab_size) {
  check_count("stop", options.stop.size(), kMaxStopStrings, "strings");
  for (const std::string& stop : options.stop) {
    if (stop.empty()) refuse("stop", "may not have an empty string");
    if (!text::utf8::is_valid(stop)) refuse("stop", "must be valid UTF-8");
    check_count("stop", stop.size(), kMaxStopStringBytes, "bytes in a string");
  }
  check_count("stop_token_ids", options.stop_token_ids.size(), kMaxStopTokens, "ids");
  for (const std::int64_t id : options.stop_token_ids) {
    check_token_id("stop_token_ids", id, vocab_size);
  }
}

void check_logit_bias(const std::vector<TokenBias>& biases, int vocab_size) {
  check_count("logit_bias", biases.size(), kMaxLogitBiases, "entries");
  RawTokenIds ids;
  for (const TokenBias& entry : biases) {
    check_token_id("logit_bias", entry.token, vocab_size);
    check_range<double>("logit_bias", entry.bias, -100, 100);
    ids.push_back(entry.token);
  }
  std::ranges::sort(ids);
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end()) {
    refuse("logit_bias", "has the token id {} twice", *twice);
  }
}

// Even with no alternatives listed, a client could score any token, by forcing it or by putting it
// in a prompt. With a bias alone, it could search for the amount that makes a token win.
void check_logits_stay_hidden(const GenerationOptions& options) {
  const auto forbid = [](std::string_view field, bool used) {
    if (used) refuse(field, "is turned off on this server; leave it out");
  };
  forbid("logprobs", options.logprobs.has_value());
  forbid("prompt_logprobs", options.prompt_logprobs.has_value());
  forbid("logit_bias", !options.logit_bias.empty());
}

void check_lengths(const GenerationRequest& request) {
  const GenerationOptions& options = request.options;
  check_at_least("max_tokens", options.max_tokens, 0);
  check_at_least("min_tokens", options.min_tokens, 0);
  if (options.max_tokens && options.min_tokens > *options.max_tokens) {
    refuse("min_tokens", "may not exceed max_tokens, but {} is more than {}", options.min_tokens,
           *options.max_tokens);
  }
  if (const auto keep = request.truncate_prompt_tokens; keep && *keep < 1 && *keep != -1) {
    refuse("truncate_prompt_tokens", "must be at least 1, or -1 for all that fit, not {}", *keep);
  }
}

void check_thinking_budget(const GenerationRequest& request) {
  constexpr std::string_view kField = "thinking_token_budget";
  const std::optional<std::int64_t> budget = request.options.thinking_token_budget;
  check_at_least(kField, budget, 0);
  if (budget && !std::holds_alternative<Conversation>(request.prompts.front())) {
    refuse(kField, "is not supported with a plain prompt; send messages");
  }
}

// The grammar's compiler checks the rest.
void check_format(const OutputFormat& format) {
  if (format.kind != OutputFormat::Kind::kChoice) return;
  if (format.choices.empty()) refuse(format.field, "must have at least one string");
  check_count(format.field, format.choices.size(), kMaxFormatChoices, "strings");
}

std::vector<TokenId> stop_tokens(const GenerationOptions& options, const GenerationConfig& config,
                                 int vocab_size) {
  std::vector<TokenId> tokens(options.stop_token_ids.begin(), options.stop_token_ids.end());
  if (!options.ignore_eos) {
    std::ranges::copy(eos_tokens(config, vocab_size), std::back_inserter(tokens));
  }
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  if (options.min_tokens > 0 && std::ssize(tokens) == vocab_size) {
    refuse("stop_token_ids", "covers the whole vocabulary, so min_tokens cannot be met");
  }
  return tokens;
}

std::optional<int> listed_alternatives(std::optional<std::int64_t> count, int vocab_size) {
  if (!count) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(*count, vocab_size));
}

}  // namespace

void check_sampling_ranges(const GenerationOptions& options) {
  check_range<double>("temperature", options.temperature, 0, 100);
  check_range<double>("top_p", options.top_p, 0, 1);
  check_at_least("top_k", options.top_k, -1);
  check_range<double>("min_p", options.min_p, 0, 1);
  check_range<double>("repetition_penalty", options.repetition_penalty, 0.01, 100);
  check_range<double>("frequency_penalty", options.frequency_penalty, -2, 2);
  check_range<double>("presence_penalty", options.presence_penalty, -2, 2);
}

void check_request(const GenerationRequest& request, const ModelLimits& limits) {
  const GenerationOptions& options = request.options;
  if (request.prompts.empty()) refuse("prompt", "is required");
  check_range<std::int64_t>("n", options.n, 1, kMaxChoicesPerPrompt);
  if (request.pooling == scheduler::Pooling::kNone) {
    check_count("prompt", request.prompts.size() * options.n, kMaxChoices, "prompts times n");
  }
  check_lengths(request);
  check_thinking_budget(request);
  check_format(options.format);
  check_sampling_ranges(options);
  if (limits.max_logprobs == 0) check_logits_stay_hidden(options);
  check_logit_bias(options.logit_bias, limits.vocab_size);
  check_stops(options, limits.vocab_size);
  check_range<std::int64_t>("logprobs", options.logprobs, 0, limits.max_logprobs);
  check_range<std::int64_t>("prompt_logprobs", options.prompt_logprobs, 0, limits.max_logprobs);
  check_range<std::int64_t>("priority", request.priority, std::numeric_limits<int>::min(),
                            std::numeric_limits<int>::max());
  if (limits.shared && request.priority < 0) {
    refuse("priority",
           "may not be negative on a server with several API keys, since it would pass "
           "the others; give less urgent requests a higher number");
  }
  check_count("cache_salt", request.cache_salt.size(), kMaxCacheSaltBytes, "bytes");
}

std::vector<TokenId> checked_token_ids(const RawTokenIds& ids, int vocab_size,
                                       std::string_view field) {
  for (const std::int64_t id : ids) check_token_id(field, id, vocab_size);
  return {ids.begin(), ids.end()};
}

std::vector<TokenId> eos_tokens(const GenerationConfig& config, int vocab_size) {
  std::vector<TokenId> tokens = config.eos_tokens;
  std::erase_if(tokens, [&](TokenId id) { return id >= vocab_size; });
  return tokens;
}

scheduler::SamplingParams resolve_sampling(const GenerationOptions& options,
                                           const GenerationConfig& config, int vocab_size) {
  const SamplingDefaults& defaults = config.defaults;
  const double temperature = options.temperature.value_or(defaults.temperature);
  const std::int64_t top_k = options.top_k.value_or(defaults.top_k);
  scheduler::SamplingParams sampling{
      .temperature = temperature < kGreedyBelow ? 0 : static_cast<float>(temperature),
      .top_p = static_cast<float>(options.top_p.value_or(defaults.top_p)),
      .top_k = top_k > 0 && top_k < vocab_size ? static_cast<int>(top_k) : 0,
      .min_p = static_cast<float>(options.min_p.value_or(defaults.min_p)),
      .repetition_penalty =
          static_cast<float>(options.repetition_penalty.value_or(defaults.repetition_penalty)),
      .frequency_penalty = static_cast<float>(options.frequency_penalty),
      .presence_penalty = static_cast<float>(options.presence_penalty),
      .stop_tokens = stop_tokens(options, config, vocab_size),
      .min_tokens = static_cast<int>(options.min_tokens),
      .logprobs = listed_alternatives(options.logprobs, vocab_size),
      .prompt_logprobs = listed_alternatives(options.prompt_logprobs, vocab_size),
  };
  for (const TokenBias& entry : options.logit_bias) {
    sampling.logit_bias.push_back(
        {static_cast<TokenId>(entry.token), static_cast<float>(entry.bias)});
  }
  return sampling;
}

int fit_to_context(std::vector<TokenId>& prompt, std::string_view field,
                   const GenerationRequest& request, const SamplingDefaults& defaults,
                   int max_model_len) {
  if (prompt.empty()) refuse(field, "must have at least one token");
  const GenerationOptions& options = request.options;
  const std::int64_t least = std::max<std::int64_t>(options.min_tokens, 1);
  const std::int64_t most = options.max_tokens.value_or(least);
  const std::int64_t needed = request.cut_max_tokens_to_fit ? std::min(least, most) : most;

  if (const auto asked = request.truncate_prompt_tokens) {
    const std::int64_t keep = *asked == -1 ? max_model_len - needed : *asked;
    if (keep > 0 && keep < std::ssize(prompt)) prompt.erase(prompt.begin(), prompt.end() - keep);
  }

  const std::int64_t room = max_model_len - std::ssize(prompt);
  if (needed > room) {
    // LiteLLM and others recognize an overflow by the opening words.
    throw RequestError(Fault::kContextOverflow, std::string(field),
                       "This model's maximum context length is {} tokens, but the request has {} "
                       "tokens of input and needs room for {} of output. Shorten the input{}.",
                       max_model_len, prompt.size(), needed,
                       room >= least ? " or lower max_tokens" : "");
  }
  if (options.max_tokens) return static_cast<int>(std::min(most, room));
  const int wanted =
      defaults.max_tokens.value_or(request.default_max_tokens.value_or(max_model_len));
  return static_cast<int>(std::clamp<std::int64_t>(wanted, needed, room));
}

}  // namespace sluice::server
