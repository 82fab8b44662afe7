// What to send and when. The same seed gives the same workload on every platform.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace sluice::cli::bench {

inline constexpr int kMaxLength = 1 << 24;  // of a prompt or an output, in tokens
inline constexpr int kHashBlockTokens = 512;

// One request. Its prompt is made only when it is sent: a trace's would fill gigabytes.
struct Job {
  std::int64_t id = 0;  // keys the part of the prompt that is shared with no other
  double arrival = 0;   // seconds after the start
  int input_len = 0;
  int output_len = 0;
  // Equal ids give equal blocks of kHashBlockTokens, from the start of the prompt.
  std::vector<std::int64_t> hash_ids;
};

// Poisson arrivals at `rate` per second, or with no rate all at once.
std::vector<Job> synthetic_jobs(int count, int input_len, int output_len,
                                std::optional<double> rate, int seed);

std::vector<TokenId> prompt_tokens(const Job& job, int vocab_size, int seed);

// `input_len` common words, each of which is one token in the usual vocabularies.
std::string prompt_text(const Job& job, int seed);

}  // namespace sluice::cli::bench
