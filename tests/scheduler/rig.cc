#include "tests/scheduler/rig.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "scheduler/step_trace.h"

namespace sluice::scheduler::test {
namespace {

template <class T>
void append(std::vector<T>& to, const std::vector<T>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

// What is left of `whole` if it is cancelled after `length` tokens.
Answer cut(Answer whole, std::size_t length) {
  whole.tokens.resize(std::min(length, whole.tokens.size()));
  whole.scores.resize(std::min(length, whole.scores.size()));
  if (length == 0) whole.prompt_scores.clear();
  whole.finish = FinishReason::kCancelled;
  return whole;
}

}  // namespace

Capacity roomy() {
  return {.vocab_size = 50'000,
          .max_model_len = 1024,
          .max_sequences = 8,
          .token_budget = 16,
          .block_size = 4,
          .num_blocks = 4096,
          .cache_groups = {kFull}};
}

Capacity cramped(int max_model_len) {
  Capacity capacity = roomy();
  capacity.max_model_len = max_model_len;
  capacity.num_blocks = ceil_div(max_model_len, capacity.block_size);
  return capacity;
}

Request request_of(TokenId first, int prompt_length, int max_tokens) {
  Request request{.prompt = std::vector<TokenId>(prompt_length), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), first);
  return request;
}

void Transcript::add(const Output& output) {
  if (finished) throw std::logic_error("an output follows the last one");
  if (output.tokens.empty() && !output.finish) throw std::logic_error("an empty output");
  append(answer.tokens, output.tokens);
  append(answer.scores, output.scores);
  append(answer.prompt_scores, output.prompt_scores);
  cached_tokens = output.cached_tokens;
  finished = output.finish.has_value();
  answer.finish = output.finish.value_or(answer.finish);
}

RequestId Rig::add(const Request& request) {
  validate(request, executor.capacity());
  const RequestId id = requests_.size();
  requests_[id] = request;
  transcripts_[id] = {};
  Request copy = request;
  if (request.constraint) {
    copy.constraint =
        std::make_shared<FakeConstraint>(dynamic_cast<const FakeConstraint&>(*request.constraint));
  }
  scheduler.add(id, std::move(copy), {});
  return id;
}

void Rig::cancel(RequestId id) {
  if (const auto output = scheduler.cancel(id, FinishReason::kCancelled, {})) {
    transcripts_.at(id).add(*output);
  }
}

bool Rig::submit() {
  const std::optional<Plan> plan = scheduler.schedule({});
  if (!plan) return false;
  for (const Admission& admission : plan->admissions) {
    prompts_[admission.slot] = admission.tokens;
    prompts_[admission.slot].resize(admission.prompt_length);
  }
  last_plan = *plan;
  plan_sizes_.push_back(StepShape::of(*plan).tokens);
  executor.submit(*plan);
  return true;
}

void Rig::make_masks() {
  for (const auto& task : std::exchange(tasks_, {})) task();
}

void Rig::collect() {
  if (!masks_stall) make_masks();
  StepResult result = executor.collect();
  const Seconds took = step_time(plan_sizes_.front());
  plan_sizes_.pop_front();
  for (const auto& [id, output] : scheduler.complete(std::move(result), {}, took)) {
    transcripts_.at(id).add(output);
  }
}

void Rig::step(int count) {
  for (; count > 0; --count) {
    while (submit()) {
    }
    collect();
  }
}

void Rig::run_until_idle() {
  masks_stall = false;
  make_masks();
  for (int steps = 0; !scheduler.is_idle(); ++steps) {
    if (steps == 100'000) throw std::logic_error("the scheduler makes no progress");
    step();
  }
}

const Transcript& Rig::run(const Request& request) {
  const RequestId id = add(request);
  run_until_idle();
  return (*this)[id];
}

int Rig::share_of(RequestId id) const {
  for (const Chunk& chunk : last_plan.chunks) {
    if (prompts_.at(chunk.slot) == requests_.at(id).prompt) return chunk.end() - chunk.position;
  }
  return 0;
}

bool Rig::all_exact() const {
  return std::ranges::all_of(transcripts_, [&](const auto& entry) {
    const Answer& got = entry.second.answer;
    const Answer whole = answer_alone(requests_.at(entry.first), executor.capacity());
    const bool cancelled = got.finish == FinishReason::kCancelled;
    return entry.second.finished && got == (cancelled ? cut(whole, got.tokens.size()) : whole);
  });
}

bool Rig::all_blocks_returned() const {
  const Stats stats = scheduler.stats();
  return stats.running == 0 && stats.waiting == 0 && stats.waiting_tokens == 0 &&
         stats.free_blocks + stats.cached_blocks == executor.capacity().num_blocks;
}

}  // namespace sluice::scheduler::test
