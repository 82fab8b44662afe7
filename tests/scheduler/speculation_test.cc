#include <algorithm>
#include <numeric>
#include <random>

#include "base/error.h"
#include "scheduler/speculation/draft_model.h"
#include "scheduler/speculation/lookup.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace sluice::scheduler::test {
namespace {

using Tokens = std::vector<TokenId>;

Capacity wide(int plans_in_flight = 1) {
  Capacity capacity = roomy();
  capacity.max_sequences = 32;
  capacity.token_budget = 128;
  capacity.max_plans_in_flight = plans_in_flight;
  return capacity;
}

// Knows the fake model's answers, and gives each token of them with the chance `accuracy`.
class Oracle final : public Drafter {
 public:
  void serve(const Capacity& target) override { capacity_ = target; }
  void release(const Sequence& /*sequence*/) override {}
  const StepCost* cost() const override { return price ? &*price : nullptr; }

  void propose(std::span<Proposal* const> proposals, int /*budget*/) override {
    if (!proposals.empty()) ++calls;
    for (Proposal* proposal : proposals) {
      const Sequence& sequence = *proposal->sequence;
      const auto prompt = sequence.tokens().first(sequence.prompt_length());
      const int made = sequence.length() - sequence.prompt_length();
      const Request request{.prompt = {prompt.begin(), prompt.end()},
                            .sampling = sequence.sampling(),
                            .max_tokens = made + proposal->limit};
      const Tokens answer = answer_alone(request, capacity_).tokens;
      for (const TokenId token : std::span(answer).subspan(made)) {
        proposal->guesses.push_back(static_cast<double>(dice_() % 100) < 100 * accuracy ? token
                                                                                        : kPoison);
      }
    }
  }

  double accuracy = 1;
  std::optional<StepCost> price;
  int calls = 0;

 private:
  Capacity capacity_;
  std::mt19937 dice_;
};

// A step takes as long as `overhead` rows, and a millisecond more for each of its own.
struct Bench {
  explicit Bench(int overhead, const Capacity& capacity = wide())
      : rig(capacity, true, {.speculation = {.drafter = oracle, .max_guesses = 8}}) {
    rig.step_time = [overhead](int tokens) { return Seconds(0.001 * (overhead + tokens)); };
  }

  void add_streams(int count) {
    for (int i = 0; i < count; ++i) rig.add(request_of(1 + (10 * i), 4, 1000));
  }

  double guesses_per_step(int steps) {
    const std::uint64_t before = rig.scheduler.stats().speculation.guesses;
    rig.step(steps);
    return static_cast<double>(rig.scheduler.stats().speculation.guesses - before) / steps;
  }

  std::shared_ptr<Oracle> oracle = std::make_shared<Oracle>();
  Rig rig;
};

std::uint64_t accepted(const Rig& rig) {
  const auto by_place = rig.scheduler.stats().speculation.accepted;
  return std::reduce(by_place.begin(), by_place.end());
}

TEST_CASE("Right guesses give several tokens a step, up to a stop token or the limit") {
  const Capacity capacity = wide();
  Rig rig(capacity, true, {.speculation = {std::make_shared<Oracle>(), 4, false}});
  Request request = request_of(1, 6, 13);
  request.sampling.logprobs = 0;
  const bool stops = GENERATE(false, true);
  if (stops) request.sampling.stop_tokens = {answer_alone(request, capacity).tokens[12]};
  if (stops) request.max_tokens = 100;
  const RequestId id = rig.add(request);
  for (const int length : {1, 6, 11, 13}) {
    rig.step();
    CHECK(rig.output_length(id) == length);
  }
  CHECK(rig.all_exact());
  const SpeculationStats stats = rig.scheduler.stats().speculation;
  CHECK(stats.drafts == 3);
  CHECK(stats.guesses == 9);
  CHECK(std::ranges::equal(std::span(stats.accepted).first(5), std::array{3, 2, 2, 2, 0},
                           std::equal_to<std::uint64_t>()));
}

TEST_CASE("Drafts shrink to nothing when guesses go wrong, and grow again") {
  Bench bench(20);
  bench.add_streams(1);
  bench.rig.step(20);
  CHECK(bench.guesses_per_step(10) == 8);
  bench.oracle->accuracy = 0.5;
  bench.rig.step(100);
  CHECK_THAT(bench.guesses_per_step(20), WithinAbs(3.5, 1.5));  // 2 to 5 are within 3% of the best
  bench.oracle->accuracy = 0;
  bench.rig.step(100);
  CHECK(bench.guesses_per_step(20) == 0);
  bench.oracle->accuracy = 1;
  bench.rig.step(30);
  CHECK(bench.guesses_per_step(10) >= 6);
}

TEST_CASE("Guesses that pay for one stream do not pay for many, unless rows are cheap") {
  const auto guesses_per_stream = [](int overhead, int streams) {
    Bench bench(overhead);
    bench.oracle->accuracy = 0.6;
    bench.add_streams(streams);
    bench.rig.step(40);
    return bench.guesses_per_step(10) / streams;
  };
  CHECK(guesses_per_stream(8, 1) >= 1);
  CHECK(guesses_per_stream(8, 24) == 0);
  CHECK(guesses_per_stream(300, 24) >= 1);
}

TEST_CASE("A drafter that costs time is asked only now and then while it does not pay") {
  Bench bench(20);
  bench.oracle->price.emplace().record(1, Seconds(0.002));
  bench.oracle->accuracy = 0;
  bench.add_streams(1);
  bench.rig.step(500);
  CHECK(bench.oracle->calls > 16);
  CHECK(bench.oracle->calls < 75);
  bench.oracle->accuracy = 1;
  for (int steps = 0; bench.guesses_per_step(1) < 4; ++steps) REQUIRE(steps < 200);
}

TEST_CASE("Steps overlap only while there is nothing worth guessing") {
  Bench bench(20, wide(2));
  bench.add_streams(1);
  bench.rig.step(10);
  CHECK(bench.rig.scheduler.plans_in_flight() == 0);
  bench.oracle->accuracy = 0;
  bench.rig.step(100);
  CHECK(bench.rig.scheduler.plans_in_flight() == 1);
  bench.oracle->accuracy = 1;
  bench.rig.step(30);
  CHECK(bench.guesses_per_step(10) >= 6);
}

TEST_CASE("Guesses take no row that a prompt could use") {
  Bench bench(20);
  bench.add_streams(1);
  bench.rig.step(10);
  const RequestId prompt = bench.rig.add(request_of(1000, 500, 1));
  CHECK(bench.guesses_per_step(3) == 0);
  CHECK(bench.rig.share_of(prompt) == 127);
}

// A draft model that is the target's twin.
class Twin final : public FakeExecutor {
 public:
  using FakeExecutor::FakeExecutor;

  void submit(Plan plan) override {
    if (is_broken) throw Error("the device fell off the bus");
    for (const Chunk& chunk : plan.chunks) rows += chunk.end() - chunk.position;
    FakeExecutor::submit(std::move(plan));
  }

  bool is_broken = false;
  int rows = 0;
};

struct Pair {
  explicit Pair(const Capacity& draft = wide())
      : twin(new Twin(draft)),
        rig(wide(), true,
            {.speculation = {make_model_drafter(std::unique_ptr<Executor>(twin), true), 4,
                             false}}) {}

  Twin* twin;
  Rig rig;
};

TEST_CASE("A draft model samples as the target does, and computes each token once") {
  Pair pair;
  Request request = request_of(1, 100, 41);
  request.sampling.seed = 7;
  request.sampling.choice = 2;
  pair.rig.run(request);
  CHECK(accepted(pair.rig) == 32);
  CHECK(pair.rig.scheduler.stats().speculation.guesses == 32);
  CHECK(pair.twin->rows == 139);

  request.sampling.choice = 3;
  pair.rig.run(request);
  CHECK(pair.twin->rows == 139 + 39);  // the prompt is in its prefix cache
  CHECK(pair.rig.all_exact());
}

TEST_CASE("A draft model reads a long prompt over several steps, which go on meanwhile") {
  Pair pair;
  const RequestId id = pair.rig.add(request_of(1, 3 * 128, 100));
  pair.rig.step(3);
  for (const int length : {2, 3, 4, 9}) {
    pair.rig.step();
    CHECK(pair.rig.output_length(id) == length);
  }
}

TEST_CASE("What a draft model cannot hold or do goes on without it") {
  Capacity small = cramped(32);
  small.vocab_size = wide().vocab_size;
  Pair pair(small);
  pair.rig.run(request_of(1, 40, 20));
  CHECK(pair.twin->rows == 0);
  pair.rig.run(request_of(1, 20, 40));
  CHECK(accepted(pair.rig) == 9);
  pair.twin->is_broken = true;
  pair.rig.run(request_of(100, 4, 20));
  CHECK(accepted(pair.rig) == 9);
  CHECK(pair.rig.all_exact());
}

// Asks a lookup about sequences that no scheduler runs.
class Lookup {
 public:
  explicit Lookup(const LookupOptions& options) : drafter_(make_lookup_drafter(options)) {
    drafter_->serve(capacity_);
  }

  Tokens guess(const Tokens& prompt, int limit, TenantId tenant = 0, const char* salt = "") {
    Proposal proposal{.limit = limit};
    visit({.prompt = prompt, .max_tokens = 100, .tenant = tenant, .cache_salt = salt},
          [&](Sequence& sequence) {
            proposal.sequence = &sequence;
            drafter_->propose(std::array{&proposal}, 0);
          });
    return proposal.guesses;
  }

  void add_reply(const Tokens& prompt, const Tokens& reply) {
    visit({.prompt = prompt, .max_tokens = 100}, [&](Sequence& sequence) {
      sequence.accept(sequence.length(), true, {.tokens = reply}, {});
    });
  }

 private:
  void visit(Request request, const std::function<void(Sequence&)>& action) {
    Sequence sequence(0, std::move(request), {}, capacity_, prefixes_, {});
    sequence.admit(0, {});
    action(sequence);
    drafter_->release(sequence);
  }

  Capacity capacity_ = roomy();
  PrefixCache prefixes_{capacity_, true};
  std::shared_ptr<Drafter> drafter_;
};

TEST_CASE("A lookup follows the longest match, then the most common, then the latest") {
  Lookup lookup({.min_match = 2, .max_match = 4});
  CHECK(lookup.guess({1}, 3).empty());
  CHECK(lookup.guess({1, 2, 3, 4, 2}, 3).empty());
  CHECK(lookup.guess({1, 2, 3, 4, 5, 6, 1, 2}, 3) == Tokens{3, 4, 5});
  CHECK(lookup.guess({9, 1, 2, 3, 8, 1, 2, 4, 9, 1, 2}, 1) == Tokens{3});
  CHECK(lookup.guess({1, 2, 3, 1, 2, 3, 1, 2, 4, 1, 2}, 1) == Tokens{3});
  CHECK(lookup.guess({1, 2, 3, 1, 2, 4, 1, 2}, 1) == Tokens{4});
  CHECK(lookup.guess({1, 2, 3, 1, 2}, 7) == Tokens{3, 1, 2, 3, 1, 2, 3});
}

TEST_CASE("A lookup finds an old long match behind many short ones") {
  Tokens prompt = {11, 12, 13, 14, 1, 2, 99};
  for (TokenId other = 100; other < 400; ++other) prompt.insert(prompt.end(), {1, 2, other});
  prompt.insert(prompt.end(), {11, 12, 13, 14, 1, 2});
  CHECK(Lookup({}).guess(prompt, 1) == Tokens{99});
}

TEST_CASE("Earlier replies are searched within their tenant and salt, until they are old") {
  Lookup lookup({.min_match = 1, .cached_requests = 4});
  lookup.add_reply({1, 2}, {3, 4, 5});
  CHECK(lookup.guess({1, 2}, 8) == Tokens{3, 4, 5});
  CHECK(lookup.guess({1, 2}, 8, 1).empty());
  CHECK(lookup.guess({1, 2}, 8, 0, "salt").empty());
  for (int i = 0; i < 3; ++i) lookup.add_reply({7}, {8, 9});
  CHECK(lookup.guess({3}, 8) == Tokens{4, 5});
  lookup.add_reply({7}, {8, 9});
  CHECK(lookup.guess({3}, 8).empty());
}

TEST_CASE("A lookup may be bounded by its match's length, and by how many matches agree") {
  const Tokens prompt = {1, 2, 3, 4, 5, 7, 1, 2, 3, 4, 6, 8, 1, 2};
  CHECK(Lookup({.guesses_per_match = 1.5}).guess(prompt, 8) == Tokens{3, 4, 6});
  CHECK(Lookup({.min_share = 0.6}).guess(prompt, 8) == Tokens{3, 4});
}

}  // namespace
}  // namespace sluice::scheduler::test
