#include "engine/fit.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/cache_layout.h"
#include "engine/forward.h"

namespace sluice::engine {
namespace {

using kernels::kBlockTokens;

// A full step should take about this long, since every stream waits for it between two tokens.
constexpr double kStepSeconds = 0.25;
// With fewer tokens, a step would spend its time waiting for the weights.
constexpr int kSmallestBudget = 36;
// The same for each expert, but lower, since a step is then so many times longer.
constexpr int kFewestExpertRows = 8;

// The prefix cache fills any pool in the end, and the machine has other uses for its memory.
constexpr std::int64_t kDefaultPoolBytes = std::int64_t{4} << 30;
// A GPU has no other uses, but for a tiny model the host's index of the pool would grow huge.
constexpr std::int64_t kMostPoolTokens = 1 << 24;
constexpr int kMostBlocks = std::numeric_limits<int>::max() / kBlockTokens;

int default_token_budget(const Decoder& model, const kernels::Device& device) {
  const auto cost = [&](const kernels::WeightShape& shape) {
    if (is_empty(shape)) return 0.0;
    return static_cast<double>(shape.rows) * shape.cols / device.kernel_for(shape).speedup;
  };
  double per_token = 0;
  int smallest = kSmallestBudget;
  for (const DecoderLayer& layer : model.layers) {
    for (const kernels::Weight* weight : layer.dense_weights()) per_token += cost(weight->shape);
    if (const std::optional<Mixture>& mixture = layer.feed_forward.mixture) {
      const double held = static_cast<double>(mixture->up.count()) / mixture->experts();
      per_token +=
          held * mixture->active * (cost(mixture->up.shape()) + cost(mixture->down.shape()));
      smallest = std::max(smallest, kFewestExpertRows * mixture->experts() / mixture->active);
    }
  }
  const double tokens = kStepSeconds * device.multiply_adds_per_second() / per_token;
  return static_cast<int>(
      std::min<double>(std::max<double>(tokens, smallest), device.profile().largest_budget));
}

// Conversions between the pool's bytes and the tokens of one sequence.
struct PoolUnits {
  std::int64_t bytes_per_block_of_tokens;  // one block in every group

  std::int64_t bytes_for(std::int64_t tokens) const {
    return ceil_div<std::int64_t>(tokens, kBlockTokens) * bytes_per_block_of_tokens;
  }
  std::int64_t tokens_in(std::int64_t bytes) const {
    return bytes / bytes_per_block_of_tokens * kBlockTokens;
  }
};

std::int64_t pool_bytes(const EngineOptions& options, std::int64_t free,
                        std::int64_t sequence_bytes, int sequences) {
  if (options.kv_cache_memory_bytes) {
    if (*options.kv_cache_memory_bytes <= free) return *options.kv_cache_memory_bytes;
    throw Error("--kv-cache-memory-bytes is {}, but only {} is free once the model is loaded",
                format_bytes(*options.kv_cache_memory_bytes), format_bytes(free));
  }
  const std::int64_t usual = std::min({kDefaultPoolBytes, free / 2, sequence_bytes * sequences});
  // A length that was asked for may take nearly all memory; the model's own, only half.
  const std::int64_t most = options.max_model_len ? free / 10 * 9 : free / 2;
  return std::max(usual, std::min(sequence_bytes, most));
}

}  // namespace

scheduler::Capacity fit_capacity(const EngineOptions& options, const Decoder& model,
                                 const kernels::Device& device,
                                 const kernels::Collectives* collectives,
                                 const MemoryShare& share) {
  const kernels::Profile profile = device.profile();
  int length = options.max_model_len.value_or(model.context_length);
  if (length > model.context_length) {
    throw Error("--max-model-len is {}, but the model's config.json allows at most {}", length,
                model.context_length);
  }
  const int sequences = options.max_num_seqs.value_or(profile.sequences);
  const int budget = options.max_num_batched_tokens.value_or(default_token_budget(model, device));
  const bool fills_share = profile.own_memory && !options.kv_cache_memory_bytes;
  const char* size_flag = fills_share ? "--gpu-memory-utilization" : "--kv-cache-memory-bytes";
  const std::int64_t activations = Forward::working_bytes(
      model, device, collectives, Forward::workload(model, device, budget, sequences, length));
  const std::int64_t free = share.remaining() - activations;
  if (free <= 0) {
    throw Error("steps of {} tokens need {}, which is not free; lower --max-num-batched-tokens{}",
                budget, format_bytes(activations),
                fills_share ? " or raise --gpu-memory-utilization" : "");
  }

  const CacheLayout layout(model, device);
  const auto block_bytes = static_cast<std::int64_t>(layout.block_bytes);
  const PoolUnits units{block_bytes * std::ssize(layout.groups)};
  const std::int64_t pool = fills_share
                                ? std::min(free, units.bytes_for(kMostPoolTokens))
                                : pool_bytes(options, free, units.bytes_for(length), sequences);
  if (const std::int64_t room = units.tokens_in(pool); room < length) {
    if (options.max_model_len || room == 0) {
      throw Error(
          "a context of {} tokens needs {} of KV cache, but there is {}; lower "
          "--max-model-len or raise {}",
          length, format_bytes(units.bytes_for(length)), format_bytes(pool), size_flag);
    }
    log::warning(
        "the context is cut from {} to {} tokens to fit {} of KV cache; "
        "{} sets that size",
        length, room, format_bytes(pool), size_flag);
    length = static_cast<int>(room);
  }

  const std::int64_t blocks = std::min<std::int64_t>(pool / block_bytes, kMostBlocks);
  return {.vocab_size = model.vocab_size(),
          .max_model_len = length,
          .max_sequences = sequences,
          .token_budget = budget,
          .max_plans_in_flight = profile.overlaps ? 2 : 1,
          .block_size = kBlockTokens,
          .num_blocks = static_cast<int>(blocks),
          .cache_groups = layout.groups,
          .always_exact = options.exact || profile.always_exact,
          .embedding_size = model.hidden_size(),
          .has_head = model.has_head};
}

void log_capacity(const scheduler::Capacity& capacity, const Decoder& model,
                  const kernels::Device& device) {
  const auto block_bytes = static_cast<std::int64_t>(CacheLayout(model, device).block_bytes);
  log::info("KV cache: {}{} for {} tokens; context {}, up to {} sequences and {} tokens a step",
            format_bytes(capacity.num_blocks * block_bytes),
            model.kv_type == kernels::KvType::kNarrow ? "" : " of fp8",
            capacity.num_blocks / std::ssize(capacity.cache_groups) * kBlockTokens,
            capacity.max_model_len, capacity.max_sequences, capacity.token_budget);
}

}  // namespace sluice::engine
