#pragma once

#include <span>
#include <vector>

#include "engine/sampling/rule_builder.h"
#include "engine/slot.h"
#include "kernels/ops.h"
#include "scheduler/plan.h"

namespace sluice::engine {

// What each row of one plan's logits is for, and what came of it. Its memory serves plan after
// plan.
class Predictions {
 public:
  void clear() { rows_.clear(); }
  int size() const { return static_cast<int>(rows_.size()); }

  // Adds a row if the chunk, which is the plan's `index`th, samples or scores the token at
  // `position`. Returns whether it does. The chunk and the slot must last until report().
  bool add(const scheduler::Chunk& chunk, int index, Slot& slot, int position);

  bool needs_masks() const;
  bool needs_every_earlier_token() const;

  // Waits for masks. `latest` is device memory that gets, by slot, the token after each chunk.
  void make_rules(RuleBuilder& builder, int vocab_size, TokenId* latest);

  // For the rows from `first` on.
  kernels::Choose choose(kernels::Matrix logits, int first);

  // Once the step is over: fills in the result, and adds the sampled tokens to their slots.
  void report(scheduler::StepResult& result) const;

 private:
  struct Row {
    const scheduler::Chunk* chunk;
    int index;
    Slot* slot;
    int position;
    bool lacks_mask = false;

    // How many drafts must be right for this row to count. Negative if it scores the prompt.
    int depth() const { return chunk->sample ? position - (chunk->end() - chunk->drafts) : -1; }
  };

  // Memory that a ChoiceRule refers to.
  struct RuleStorage {
    std::vector<kernels::Adjustment> adjustments;
    std::vector<kernels::ScoredToken> top;
  };

  static bool counts(const Row& row, const scheduler::ChunkResult& so_far);

  // All parallel.
  std::vector<Row> rows_;
  std::vector<RuleStorage> storage_;
  std::vector<kernels::ChoiceRule> rules_;
  std::vector<kernels::Choice> choices_;
};

}  // namespace sluice::engine
