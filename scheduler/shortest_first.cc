#include "scheduler/shortest_first.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>

namespace sluice::scheduler {
namespace {

// Work is counted in prompt tokens. A sampled token also needs logits, and a step of its own.
constexpr std::uint64_t kSampleWork = 4;

// A request may be passed until the server has done this many times its work.
constexpr std::uint64_t kPatience = 8;

constexpr int kWeightBits = 16;
constexpr double kUsualReply = 128;  // tokens, for a prompt like none seen
constexpr double kLearningRate = 0.5;

// What is asked for is said at one end of a prompt, and mostly at the last.
constexpr std::size_t kHeadTokens = 32;
constexpr std::size_t kTailTokens = 64;

// Indices of weights: for the prompt's order of size, and for each token near its ends.
std::vector<std::size_t> features_of(const Sequence& sequence) {
  std::vector<std::size_t> features;
  const auto add = [&](std::int32_t value) {
    const std::uint64_t key =
        static_cast<std::uint64_t>(sequence.tenant()) << 32 | static_cast<std::uint32_t>(value);
    features.push_back(key * 0x9e3779b97f4a7c15U >> (64 - kWeightBits));
  };
  const std::span<const TokenId> prompt = sequence.tokens().first(sequence.prompt_length());
  add(-static_cast<std::int32_t>(std::bit_width(prompt.size())));
  std::ranges::for_each(prompt.first(std::min(prompt.size(), kHeadTokens)), add);
  std::ranges::for_each(prompt.last(std::min(prompt.size(), kTailTokens)), add);
  std::ranges::sort(features);
  features.erase(std::unique(features.begin(), features.end()), features.end());
  return features;
}

}  // namespace

ShortestFirst::ShortestFirst() : weights_(std::size_t{1} << kWeightBits) {}

std::uint64_t ShortestFirst::due(const Sequence& sequence, int cached) const {
  const SamplingParams& sampling = sequence.sampling();
  double reply = sequence.tokens_left();
  if (!sampling.stop_tokens.empty()) {
    reply = std::min(reply,
                     std::max<double>(std::exp(log_reply_length(sequence)), sampling.min_tokens));
  }
  const std::uint64_t work = sequence.length() - cached + (kSampleWork * std::llround(reply));
  return clock_ + (kPatience * work);
}

void ShortestFirst::record(const Plan& plan) {
  for (const Chunk& chunk : plan.chunks) {
    clock_ += chunk.tokens.size() + (chunk.sample ? kSampleWork - 1 : 0);
  }
}

// Normalized least mean squares.
void ShortestFirst::learn(const Sequence& sequence, FinishReason finish) {
  const int reply = sequence.length() - sequence.prompt_length();
  if (reply == 0 || sequence.sampling().stop_tokens.empty()) return;
  const double error = std::log(reply) - log_reply_length(sequence);
  // One that met its limit would have been at least so long. A cancellation is as final as a stop
  // token, since that is how a stop string ends a sequence.
  if (finish == FinishReason::kLength && error < 0) return;
  const std::vector<std::size_t> features = features_of(sequence);
  const double change = kLearningRate * error / static_cast<double>(features.size());
  for (const std::size_t feature : features) weights_[feature] += static_cast<float>(change);
}

double ShortestFirst::log_reply_length(const Sequence& sequence) const {
  double sum = std::log(kUsualReply);
  for (const std::size_t feature : features_of(sequence)) sum += weights_[feature];
  return sum;
}

}  // namespace sluice::scheduler
