#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "engine/expert_tally.h"
#include "engine/expert_trace.h"
#include "engine/forward.h"
#include "engine/sampling/rule_builder.h"
#include "scheduler/executor.h"

namespace sluice::engine {

// Executes a rank's part of plans, on the thread that collects them. See LoadedRank::start().
class ModelExecutor final : public scheduler::Executor {
 public:
  ModelExecutor(std::shared_ptr<kernels::Device> device, Decoder model,
                scheduler::Capacity capacity, const std::filesystem::path& expert_trace = {},
                kernels::Collectives* collectives = nullptr);

  const scheduler::Capacity& capacity() const override { return capacity_; }
  void submit(scheduler::Plan plan) override { plans_.push_back(std::move(plan)); }
  scheduler::StepResult collect() override;
  std::uint64_t heartbeat() const override { return forward_.layers_run() + device_->heartbeat(); }
  std::vector<scheduler::LayerLoad> expert_loads() const override;

 private:
  // What one output row is for: to sample the token at `position`, or to score the prompt's.
  struct Prediction {
    int chunk;
    int position;
    bool sample;
  };

  // Memory that a ChoiceRule refers to.
  struct RuleStorage {
    std::vector<kernels::Adjustment> adjustments;
    std::vector<kernels::ScoredToken> top;
  };

  bool reports() const { return model_.share.is_last_stage() && model_.share.shard == 0; }
  void add_to_batch(const scheduler::Chunk& chunk, int index);
  void choose(const scheduler::Plan& plan);
  void record_routing();
  scheduler::StepResult take_choices(const scheduler::Plan& plan);
  kernels::ChoiceRule rule_for(const scheduler::Admission& sequence, const Prediction& prediction,
                               RuleStorage& storage);

  std::shared_ptr<kernels::Device> device_;
  Decoder model_;
  scheduler::Capacity capacity_;
  Forward forward_;
  RuleBuilder rule_builder_;
  ExpertTally tally_;
  std::optional<ExpertTrace> trace_;

  std::deque<scheduler::Plan> plans_;
  std::vector<scheduler::Admission> slots_;  // with `tokens` kept up to date

  Batch batch_;
  // All parallel to the batch's output rows.
  std::vector<Prediction> predictions_;
  std::vector<RuleStorage> rule_storage_;
  std::vector<kernels::ChoiceRule> rules_;
  std::vector<kernels::Choice> choices_;
};

}  // namespace sluice::engine
