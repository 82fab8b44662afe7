#include "scheduler/scheduler.h"

#include <limits>

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace sluice::scheduler::test {
namespace {

Capacity pipelined(int plans) {
  Capacity capacity = roomy();
  capacity.max_plans_in_flight = plans;
  return capacity;
}

TEST_CASE("A prompt is prefilled in chunks, and only the last one samples") {
  Rig rig(roomy());
  const RequestId id = rig.add(request_of(1, 40, 3));
  for (const int expected : {16, 16, 8, 1, 1}) {
    rig.step();
    CHECK(rig.share_of(id) == expected);
    CHECK(rig.last_plan.chunks.at(0).sample == (expected != 16));
  }
  CHECK(rig.scheduler.is_idle());
  CHECK(rig.all_exact());
  CHECK(rig.scheduler.stats().step_tokens == 42);
}

TEST_CASE("Streams keep every stage of a pipeline busy, and advance together") {
  const int stages = GENERATE(2, 3);
  Capacity capacity = pipelined(stages);
  capacity.pipelined = true;
  Rig rig(capacity);
  constexpr int kStreams = 6;
  // Their prompts fit in one plan, so they start as one batch.
  for (int i = 0; i < kStreams; ++i) rig.add(request_of(1 + (10 * i), 2, 40));
  rig.step();

  constexpr int kRounds = 10;
  for (int step = 0; step < kRounds * stages; ++step) {
    while (rig.submit()) CHECK(std::ssize(rig.last_plan.chunks) == kStreams / stages);
    CHECK(rig.scheduler.plans_in_flight() == stages);
    rig.collect();
  }
  for (int id = 0; id < kStreams; ++id) CHECK(rig.output_length(id) == 1 + kRounds);
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("The chunks of one prompt follow each other down a pipeline") {
  Capacity capacity = pipelined(3);
  capacity.pipelined = true;
  Rig rig(capacity);
  rig.add(request_of(1, 40, 2));
  for (int plan = 0; plan < 3; ++plan) CHECK(rig.submit());
  for (int plan = 0; plan < 3; ++plan) {
    CHECK_FALSE(rig.submit());
    rig.collect();
  }
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("Output ends where the context does") {
  Rig rig(cramped(32));
  CHECK(rig.run(request_of(1, 20, std::numeric_limits<int>::max())).answer.tokens.size() == 12);
  CHECK(rig.run(request_of(100, 31, 5)).answer.tokens.size() == 1);
  CHECK(rig.all_exact());
  CHECK(rig.all_blocks_returned());
}

TEST_CASE("Equal prompts are served in order of arrival with the whole budget") {
  Rig rig(roomy());
  const RequestId first = rig.add(request_of(100, 24, 9));
  const RequestId second = rig.add(request_of(200, 24, 9));
  const RequestId third = rig.add(request_of(300, 24, 9));
  const auto shares = [&] {
    rig.step();
    return std::vector{rig.share_of(first), rig.share_of(second), rig.share_of(third)};
  };
  CHECK(shares() == std::vector{16, 0, 0});
  CHECK(shares() == std::vector{8, 8, 0});
  CHECK(shares() == std::vector{1, 15, 0});
  CHECK(shares() == std::vector{1, 1, 14});
}

TEST_CASE("A long prefill stalls neither a stream nor a later short prompt") {
  Rig rig(roomy());
  const RequestId stream = rig.add(request_of(1, 4, 100));
  rig.step();
  const RequestId long_prompt = rig.add(request_of(1000, 900, 1));
  rig.add(request_of(2000, 900, 1));
  rig.add(request_of(3000, 300, 1));
  rig.step(2);
  const RequestId short_prompt = rig.add(request_of(4000, 6, 1));
  rig.step();
  CHECK(rig.output_length(stream) == 4);
  CHECK(rig[short_prompt].finished);
  CHECK(rig.share_of(long_prompt) == 8);
}

TEST_CASE("A prompt that is mostly cached counts as short") {
  Rig rig(roomy());
  rig.run(request_of(1, 800, 1));
  rig.add(request_of(2000, 900, 1));
  const RequestId next_turn = rig.add(request_of(1, 805, 1));
  rig.step();
  CHECK(rig[next_turn].finished);
}

TEST_CASE("A flood of short prompts does not starve a long one") {
  Capacity capacity = roomy();
  capacity.max_sequences = 64;
  Rig rig(capacity);
  const RequestId long_prompt = rig.add(request_of(1, 900, 1));
  for (int i = 0; i < 60; ++i) {
    rig.add(request_of(1000 + i, 2, 500));
    rig.step();
    REQUIRE(rig.share_of(long_prompt) >= capacity.token_budget / 8);
  }
}

TEST_CASE("No more sequences run than the budget can advance") {
  Capacity capacity = roomy();
  capacity.max_sequences = 64;
  capacity.token_budget = 4;
  Rig rig(capacity);
  for (int i = 0; i < 10; ++i) rig.add(request_of(100 + i, 6, 50));
  rig.step(20);
  CHECK(rig.scheduler.stats().running == 4);
  CHECK(rig.last_plan.chunks.size() == 4);
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("Lower priority values run first, and are not passed") {
  Rig rig(roomy());
  const RequestId early = rig.add(request_of(1, 2, 1));
  Request request = request_of(100, 64, 1);
  request.priority = -1;
  const RequestId urgent = rig.add(request);
  rig.step(4);
  CHECK(rig[urgent].finished);
  CHECK_FALSE(rig[early].finished);
}

TEST_CASE("Plans in flight name tokens that are not sampled yet") {
  Rig rig(pipelined(3));
  rig.add(request_of(1, 5, 2));
  REQUIRE(rig.submit());
  REQUIRE(rig.submit());
  CHECK(rig.last_plan.chunks.at(0).tokens == std::vector{kUnsampledToken});
  CHECK_FALSE(rig.submit());  // max_tokens is spoken for
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("Work past a stop token is discarded, and holds its blocks until it is done") {
  Rig rig(pipelined(3));
  Request request = request_of(1, 7, 50);
  request.sampling.stop_tokens = {answer_alone(request, roomy()).tokens[0]};
  const RequestId id = rig.add(request);
  rig.step();
  CHECK(rig[id].answer.finish == FinishReason::kStopToken);
  CHECK(rig.scheduler.stats().used_blocks == 3);
  rig.run_until_idle();
  CHECK(rig.all_exact());
  CHECK(rig.scheduler.stats().cached_blocks == 1);
}

TEST_CASE("A result may hold no token or several") {
  Rig rig(pipelined(GENERATE(1, 3)));
  int calls = 0;
  rig.executor.tokens_per_sample = [&] { return calls++ % 5; };
  Request request = request_of(1, 8, 41);
  request.sampling.logprobs = request.sampling.prompt_logprobs = 0;
  CHECK(rig.run(request).answer.scores.size() == 41);
  CHECK(rig.all_exact());
}

TEST_CASE("max_tokens 0 scores the prompt and samples nothing") {
  Rig rig(cramped(32));
  const int length = GENERATE(1, 17, 32);
  Request request = request_of(1, length, 0);
  request.sampling.prompt_logprobs = 0;
  const Answer& answer = rig.run(request).answer;
  CHECK(answer.tokens.empty());
  CHECK(std::ssize(answer.prompt_scores) == length - 1);
  CHECK(rig.all_exact());
}

TEST_CASE("Non-finite logits fail one sequence alone") {
  Rig rig(roomy());
  rig.add(request_of(10, 5, 5));
  CHECK(rig.run(request_of(kPoison, 5, 5)).answer.finish == FinishReason::kNonFinite);
  CHECK(rig.all_exact());
  CHECK(rig.all_blocks_returned());
}

// One slot, and requests that each take one step.
class Counter {
 public:
  RequestId add(TenantId tenant) {
    Request request = request_of(++next_token_, 2, 1);
    request.tenant = tenant;
    return rig.add(request);
  }

  int steps_until_served(RequestId id) {
    int steps = 0;
    for (; !rig[id].finished; ++steps) rig.step();
    return steps;
  }

  Rig rig{[] {
    Capacity capacity = roomy();
    capacity.max_sequences = 1;
    return capacity;
  }()};

 private:
  TokenId next_token_ = 0;
};

TEST_CASE("Tenants take turns, however long one's backlog is") {
  Counter counter;
  const int backlog = GENERATE(20, 200);
  for (int i = 0; i < backlog; ++i) counter.add(0);
  counter.rig.step(5);
  const std::vector<RequestId> newcomers = {counter.add(1), counter.add(1), counter.add(1)};
  CHECK(counter.steps_until_served(newcomers[0]) == 3);
  CHECK(counter.steps_until_served(newcomers[1]) == 2);
  CHECK(counter.steps_until_served(newcomers[2]) == 2);
  for (int id = 9; id < backlog; ++id) CHECK(counter.steps_until_served(id) == 1);
  CHECK(counter.rig.all_exact());
}

TEST_CASE("Tenants that send one request at a time cannot hold up a backlog") {
  Counter counter;
  RequestId last = 0;
  for (int i = 0; i < 10; ++i) last = counter.add(0);
  std::vector<RequestId> single = {counter.add(1), counter.add(2)};
  for (int step = 0; step < 30; ++step) {
    counter.rig.step();
    for (const TenantId tenant : {1, 2}) {
      if (counter.rig[single[tenant - 1]].finished) single[tenant - 1] = counter.add(tenant);
    }
  }
  CHECK(counter.rig[last].finished);
}

TEST_CASE("Cancelled requests cost their tenant no turns") {
  Counter counter;
  for (int i = 0; i < 50; ++i) counter.add(0);
  counter.add(1);
  for (int i = 0; i < 40; ++i) counter.add(1);
  for (RequestId id = 51; id < 91; ++id) counter.rig.cancel(id);
  CHECK(counter.steps_until_served(counter.add(1)) == 5);
}

TEST_CASE("A request cancelled in the queue, in prefill or in decode is in no later plan") {
  Rig rig(pipelined(GENERATE(1, 2)));
  const RequestId id = rig.add(request_of(1, 60, 100));
  rig.step(GENERATE(0, 1, 10));
  rig.cancel(id);
  rig.cancel(id);
  CHECK(rig[id].answer.finish == FinishReason::kCancelled);
  CHECK_FALSE(rig.submit());
  rig.run_until_idle();
  CHECK(rig.all_exact());
  CHECK(rig.all_blocks_returned());
}

TEST_CASE("Preempted requests get the answers they get alone") {
  Rig rig(cramped(96), GENERATE(true, false));
  for (int i = 0; i < 8; ++i) {
    Request request = request_of(100 + i, 10 + i, 60);
    request.sampling.logprobs = request.sampling.prompt_logprobs = 0;
    rig.add(request);
  }
  rig.run_until_idle();
  CHECK(rig.scheduler.stats().preemptions > 0);
  CHECK(rig.all_exact());
  CHECK(rig.all_blocks_returned());
}

TEST_CASE("A preempted prompt resumes only when all of it fits") {
  Rig rig(cramped(160), GENERATE(true, false));
  std::vector<RequestId> streams;
  streams.reserve(4);
  for (int i = 0; i < 4; ++i) streams.push_back(rig.add(request_of(100 + i, 4, 30)));
  rig.step();
  Request request = request_of(1000, 104, 2);
  request.sampling.prompt_logprobs = 0;
  const RequestId victim = rig.add(request);
  while (rig.scheduler.stats().preemptions == 0) rig.step();
  REQUIRE(rig.output_length(victim) == 0);

  const RequestId later = rig.add(request_of(2000, 2, 1));
  while (!rig[streams[0]].finished) {
    rig.step();
    REQUIRE(rig.share_of(victim) == 0);
    REQUIRE(rig.share_of(later) == 0);
  }
  rig.run_until_idle();
  CHECK(rig.scheduler.stats().preemptions == 1);
  CHECK(rig.all_exact());
}

TEST_CASE("The least urgent sequence is the one preempted") {
  Rig rig(cramped(48));
  Request request = request_of(1, 4, 40);
  request.priority = 1;
  const RequestId background = rig.add(request);
  rig.step();
  const RequestId urgent = rig.add(request_of(100, 4, 40));
  rig.step(40);
  CHECK(rig[urgent].finished);
  CHECK_FALSE(rig[background].finished);
}

TEST_CASE("A prompt that needs the whole pool runs, and so does a small one after it") {
  Rig rig(cramped(64));
  rig.add(request_of(1, 4, 20));
  rig.add(request_of(100, 63, 20));
  rig.add(request_of(200, 4, 20));
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

}  // namespace
}  // namespace sluice::scheduler::test
