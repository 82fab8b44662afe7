#pragma once

#include <filesystem>
#include <optional>

#include "cli/bench/client.h"
#include "cli/bench/protocol.h"
#include "cli/flags/flag.h"

namespace sluice::cli::bench {

// With a trace, the count and the lengths are upper bounds, and empty means none.
struct Options {
  Target target;
  RequestStyle style;
  std::optional<bool> text_prompts;  // empty: only for chat, which takes no ids
  std::optional<int> num_prompts;
  std::optional<int> input_len;
  std::optional<int> output_len;
  std::optional<int> max_concurrency;
  std::optional<double> request_rate;
  std::filesystem::path trace;
  std::optional<double> trace_speed;
  int num_warmups = 1;
  bool json = false;
};

Flags flags_for(Options& options);

// Prints the report. Fails if any request did, or if Ctrl-C cut the run short.
int run(const Options& options);

}  // namespace sluice::cli::bench
