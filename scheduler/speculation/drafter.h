#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/types.h"
#include "scheduler/executor.h"
#include "scheduler/sequence.h"
#include "scheduler/step_cost.h"

namespace sluice::scheduler {

// Guesses at the tokens that follow those which a running sequence holds.
struct Proposal {
  const Sequence* sequence = nullptr;
  int limit = 0;                 // on their number
  std::vector<TokenId> guesses;  // comes empty
  int evidence = 0;              // how many of the sequence's last tokens led to them
};

// A source of guesses. They may be anything: a bad one costs time, and changes no answer. It runs
// on the step loop's thread, between two steps.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Called once, before all else.
  virtual void serve(const Capacity& target) = 0;

  // One that runs a model reads at most `budget` tokens of backlog.
  virtual void propose(std::span<Proposal* const> proposals, int budget) = 0;

  // The sequence is about to give up its slot.
  virtual void release(const Sequence& sequence) = 0;

  // Of a pass that makes one guess for each row. Null if guessing takes no time to speak of.
  virtual const StepCost* cost() const { return nullptr; }

  // How many tokens it must read before it can guess for this sequence, if it can at all.
  virtual std::optional<int> backlog(const Sequence& /*sequence*/) { return 0; }
};

}  // namespace sluice::scheduler
