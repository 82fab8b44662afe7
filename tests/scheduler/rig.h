// A scheduler and a fake executor, stepped by hand.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "scheduler/scheduler.h"
#include "tests/scheduler/fake_executor.h"

namespace sluice::scheduler::test {

inline constexpr CacheGroup kFull{};
constexpr CacheGroup window_of(int tokens) { return {CacheGroup::Kind::kSlidingWindow, tokens}; }

// Blocks of 4 tokens, a budget of 16, 8 slots and memory to spare.
Capacity roomy();

// The same with a pool that just holds one full context.
Capacity cramped(int max_model_len);

// Prompts with different `first` tokens share no prefix.
Request request_of(TokenId first, int prompt_length, int max_tokens);

// The fold of a request's outputs.
struct Transcript {
  Answer answer;
  int cached_tokens = 0;
  bool finished = false;

  void add(const Output& output);
};

class Rig {
 public:
  explicit Rig(const Capacity& capacity, bool prefix_caching = true, const Policy& policy = {})
      : executor(capacity),
        scheduler(
            capacity, prefix_caching,
            [this](std::function<void()> task) { tasks_.push_back(std::move(task)); }, policy) {}

  RequestId add(const Request& request);
  void cancel(RequestId id);

  bool submit();  // false if the scheduler had no plan
  void collect();
  void make_masks();  // collect() does this first, unless `masks_stall`

  // Fills the pipeline, then collects one plan.
  void step(int count = 1);
  void run_until_idle();
  const Transcript& run(const Request& request);

  // The request's tokens in the last plan submitted. Assumes that it has the only such prompt.
  int share_of(RequestId id) const;

  const Transcript& operator[](RequestId id) const { return transcripts_.at(id); }
  int output_length(RequestId id) const {
    return static_cast<int>((*this)[id].answer.tokens.size());
  }

  // Whether every request has ended with what it gets alone, or a part of that if cancelled.
  bool all_exact() const;
  bool all_blocks_returned() const;

  FakeExecutor executor;
  Scheduler scheduler;
  Plan last_plan;
  bool masks_stall = false;
  std::function<Seconds(int tokens)> step_time = [](int /*tokens*/) { return Seconds(0); };

 private:
  std::vector<std::function<void()>> tasks_;
  std::deque<int> plan_sizes_;
  std::map<RequestId, Request> requests_;
  std::map<RequestId, Transcript> transcripts_;
  std::map<SlotId, std::vector<TokenId>> prompts_;
};

}  // namespace sluice::scheduler::test
