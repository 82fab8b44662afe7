#include "cli/bench/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string_view>

namespace sluice::cli::bench {
namespace {

constexpr auto kWords = std::to_array<std::string_view>({
    "the",   "of",    "and",  "to",   "in",   "is",    "that",  "for",   "it",     "with",  "as",
    "was",   "on",    "be",   "by",   "at",   "this",  "from",  "or",    "have",   "not",   "are",
    "but",   "they",  "one",  "all",  "we",   "can",   "has",   "more",  "time",   "will",  "when",
    "who",   "out",   "up",   "new",  "some", "could", "two",   "first", "may",    "other", "then",
    "do",    "now",   "over", "most", "made", "after", "water", "world", "house",  "light", "small",
    "great", "place", "year", "work", "life", "day",   "hand",  "part",  "number",
});

enum class Stream : std::uint8_t { kArrivals, kOwnBlock, kSharedBlock };

// The standard fixes this engine's output, but not that of its distributions.
std::mt19937 generator(int seed, Stream stream, std::int64_t key = 0, int block = 0) {
  std::seed_seq sequence{std::int64_t{seed}, static_cast<std::int64_t>(stream), key, key >> 32,
                         std::int64_t{block}};
  return std::mt19937(sequence);
}

}  // namespace

std::vector<Job> synthetic_jobs(int count, int input_len, int output_len,
                                std::optional<double> rate, int seed) {
  std::mt19937 random = generator(seed, Stream::kArrivals);
  std::vector<Job> jobs(count);
  double arrival = 0;
  for (int i = 0; i < count; ++i) {
    jobs[i] = {.id = i, .arrival = arrival, .input_len = input_len, .output_len = output_len};
    if (rate) arrival -= std::log((random() + 0.5) * 0x1p-32) / *rate;
  }
  return jobs;
}

std::vector<TokenId> prompt_tokens(const Job& job, int vocab_size, int seed) {
  std::vector<TokenId> tokens(job.input_len);
  for (int block = 0; block * kHashBlockTokens < job.input_len; ++block) {
    std::mt19937 random = block < std::ssize(job.hash_ids)
                              ? generator(seed, Stream::kSharedBlock, job.hash_ids[block])
                              : generator(seed, Stream::kOwnBlock, job.id, block);
    const int end = std::min(job.input_len, (block + 1) * kHashBlockTokens);
    for (int i = block * kHashBlockTokens; i < end; ++i) tokens[i] = random() % vocab_size;
  }
  return tokens;
}

std::string prompt_text(const Job& job, int seed) {
  std::string text;
  for (const TokenId word : prompt_tokens(job, kWords.size(), seed)) {
    if (!text.empty()) text += ' ';
    text += kWords[word];
  }
  return text;
}

}  // namespace sluice::cli::bench
