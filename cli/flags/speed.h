// The flags that trade one kind of speed for another. None of them changes an answer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flag.h"
#include "cli/model.h"
#include "engine/speculation/draft_model.h"
#include "scheduler/step_loop.h"

namespace sluice::cli {

// --speculative-config, under vLLM's names.
struct SpeculativeConfig {
  std::string method;
  std::string model;
  std::optional<int> num_speculative_tokens;
  bool adaptive = true;

  std::optional<int> prompt_lookup_min;
  std::optional<int> prompt_lookup_max;

  int suffix_decoding_max_tree_depth = 24;
  int suffix_decoding_max_cached_requests = 10'000;
  double suffix_decoding_max_spec_factor = 1;
  double suffix_decoding_min_token_prob = 0.1;

  std::string revision;
  engine::DraftModelOptions draft;
};

struct SpeedOptions {
  std::optional<SpeculativeConfig> speculation;
  std::filesystem::path trace_steps;
};

// Keys of --speculative-config that mean nothing here add a line to `notices`.
Flags speed_flags(SpeedOptions& options, scheduler::Policy& policy,
                  std::vector<std::string>& notices);

// Opens the trace and makes the drafter, for which it may download and load a draft model. Call it
// before the model loads. Throws Error.
void apply_speed(const SpeedOptions& options, ModelOptions& model,
                 scheduler::StepLoopOptions& loop);

}  // namespace sluice::cli
