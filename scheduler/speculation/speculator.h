// Decides how many guesses each stream gets: those that raise the step's expected tokens per
// second, which may be none. docs/speculation.md gives the rules.
#pragma once

#include <span>
#include <vector>

#include "scheduler/policy.h"
#include "scheduler/speculation/drafter.h"
#include "scheduler/speculation/hit_rates.h"
#include "scheduler/stats.h"
#include "scheduler/step_cost.h"

namespace sluice::scheduler {

class Speculator {
 public:
  // A plan that is complete but for guesses.
  struct Step {
    std::span<Sequence* const> streams;
    int rows = 0;
    int spare_rows = 0;
    bool runs_ahead = false;  // the streams' last tokens are not known, so nothing can follow them
  };

  // `cost` is the target's, and must outlive this.
  Speculator(Speculation options, const Capacity& capacity, const StepCost& cost);

  // Whether guesses now pay, so that a step should wait for the tokens of the one before it.
  bool needs_tokens() const { return steps_to_wait_ > 0; }

  // Afterwards, guesses() has what to verify for each of the step's streams.
  void speculate(const Step& step);
  std::span<const TokenId> guesses(const Sequence& sequence) const;

  // Scores the last proposal against the tokens that the sequence has gained, verified or not.
  void observe(const Sequence& sequence);
  void release(const Sequence& sequence);

  const SpeculationStats& stats() const { return stats_; }

 private:
  static constexpr int kOwnMemory = 32;
  static constexpr int kSharedMemory = 256;
  static constexpr int kProbeSteps = 8;

  struct Stream : Proposal {
    int position = 0;  // of the first guess
    int backlog = 0;
    int taken = 0;  // leading guesses that are worth their time
    HitRates rates{kOwnMemory};
  };

  // One guess, and the chance that it and all before it are right.
  struct Bet {
    double chance;
    int depth;
    Stream* stream;
  };

  void gather(const Step& step);
  void ration_drafting(const Step& step, const StepCost& drafting);
  void draft(const Step& step);
  bool choose(const Step& step, const StepCost* drafting);
  void list_bets();

  Speculation options_;
  int vocab_size_;
  const StepCost& cost_;

  std::vector<Stream> slots_;
  HitRates shared_rates_{kSharedMemory};
  SpeculationStats stats_;
  int steps_to_wait_ = 0;
  int probes_left_ = kProbeSteps;
  Seconds probe_allowance_{0};

  // Of the step at hand.
  std::vector<Stream*> streams_;
  std::vector<Proposal*> proposals_;
  std::vector<Bet> bets_;
};

}  // namespace sluice::scheduler
