// The leader over fake ranks, and its deadlines on a fake clock. tests/e2e/test_cluster.py has the
// real ranks, processes and network.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <semaphore>

#include "base/error.h"
#include "engine/parallel/handshake.h"
#include "engine/parallel/leader.h"
#include "tests/support/catch.h"

namespace sluice::engine::parallel {
namespace {

using scheduler::Capacity;
using scheduler::Plan;
using std::chrono::seconds;
using Phase = Watch::Phase;

// Answers each plan with its rank and the plan's number.
class FakeRank final : public Rank, public scheduler::Executor {
 public:
  using Step = std::function<void(FakeRank& rank, int plan)>;

  FakeRank(int rank, Step step) : number(rank), step_(std::move(step)) {}

  Capacity load(kernels::Rendezvous& rendezvous, const std::string& /*address*/) override {
    rendezvous.set(std::to_string(number), "here");
    rendezvous.get(std::to_string(number ^ 1));
    return {.token_budget = 50 + number, .num_blocks = 100 - number};
  }
  Executor& start(const Capacity& capacity) override {
    capacity_ = capacity;
    return *this;
  }
  void abort() noexcept override { aborted_.release(); }

  const Capacity& capacity() const override { return capacity_; }
  void submit(Plan /*plan*/) override {}
  scheduler::StepResult collect() override {
    step_(*this, plans_);
    return {{{.tokens = {number, plans_++}}}};
  }
  std::uint64_t heartbeat() const override { return 0; }

  void wait_for_abort() {
    aborted_.acquire();
    throw Error("aborted");
  }

  const int number;

 private:
  Step step_;
  Capacity capacity_;
  int plans_ = 0;
  std::counting_semaphore<> aborted_{0};
};

NodeSetup two_by_two(const FakeRank::Step& step) {
  return {.layout = {.tensor = 2, .pipeline = 2},
          .cluster = {.heartbeat_timeout = seconds(100)},
          .make_rank = [step](int rank) { return std::make_unique<FakeRank>(rank, step); }};
}

TEST_CASE("Ranks agree on the least capacity, and stages run different plans at once") {
  std::counting_semaphore<> second_plan_began(0);
  Leader leader(two_by_two([&](FakeRank& rank, int plan) {
    if (rank.number == 0 && plan == 1) second_plan_began.release();
    if (rank.number == 2 && plan == 0) second_plan_began.acquire();
  }));
  leader.start();
  CHECK(leader.capacity().token_budget == 50);
  CHECK(leader.capacity().num_blocks == 97);
  CHECK(leader.capacity().max_plans_in_flight == 2);
  CHECK(leader.capacity().pipelined);

  leader.submit({});
  leader.submit({});
  CHECK(leader.collect().chunks.at(0).tokens == std::vector{2, 0});
  CHECK(leader.collect().chunks.at(0).tokens == std::vector{2, 1});
}

TEST_CASE("A rank's error is the cause, and the ranks that wait for it are aborted") {
  Leader leader(two_by_two([](FakeRank& rank, int /*plan*/) {
    if (rank.number == 1) throw Error("the device fell off the bus");
    rank.wait_for_abort();
  }));
  leader.start();
  leader.submit({});
  CHECK_THROWS_WITH(leader.collect(), "rank 1: the device fell off the bus");
  std::string told;
  leader.on_loss([&](const std::string& cause) { told = cause; });
  CHECK(told == "rank 1: the device fell off the bus");
}

TEST_CASE("A result is not passed on if any rank failed in its plan") {
  Leader leader(two_by_two([](FakeRank& rank, int /*plan*/) {
    if (rank.number == 0) throw Error("it sent garbage");
  }));
  leader.start();
  leader.submit({});
  CHECK_THROWS_WITH(leader.collect(), "rank 0: it sent garbage");
}

TEST_CASE("A rank that ignores the abort cannot keep its process alive") {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    try {
      Leader leader(two_by_two([](FakeRank& rank, int /*plan*/) {
        if (rank.number == 0) throw Error("the device fell off the bus");
        std::this_thread::sleep_for(seconds(100));
      }));
      leader.start();
      leader.submit({});
      leader.collect();
    } catch (const Error&) {
      // Reached only if the leader waited for the sleepers.
    }
    std::_Exit(EXIT_SUCCESS);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status));
  CHECK(WEXITSTATUS(status) == EXIT_FAILURE);
}

// Two stages on two nodes, all ready, with the default deadlines.
struct Watched {
  Watched() {
    for (const int node : {0, 1}) watch.set_node_phase(node, Phase::kReady);
  }

  static Clock::time_point at(int second) { return Clock::time_point(seconds(second)); }

  // Both nodes have just been heard from.
  std::string verdict_at(int second) {
    for (const int node : {0, 1}) watch.heard_from(node, at(second));
    return watch.verdict(at(second)).value_or("");
  }

  void run_first_plan() {
    watch.plan_submitted(at(0));
    for (int rank = 0; rank < 4; ++rank) watch.record(Progress{rank, 1, 1}, at(0));
  }

  Watch watch{{.tensor = 2, .pipeline = 2, .nodes = 2}, {}, at(0)};
};

TEST_CASE_METHOD(Watched, "A stall is neither an idle spell nor a long step, and names its stage") {
  run_first_plan();
  CHECK(verdict_at(1000).empty());
  watch.plan_submitted(at(1000));
  for (int layer = 1; layer <= 5; ++layer) {
    CHECK(verdict_at(1000 + (9 * layer)).empty());
    watch.record(Progress{0, std::uint64_t{1} + layer, 1}, at(1000 + (9 * layer)));
  }
  CHECK_THAT(verdict_at(1056), ContainsSubstring("ranks 0, 1 stalled"));

  for (const int rank : {0, 1, 3}) watch.record(Progress{rank, 9, 2}, at(1056));
  CHECK(verdict_at(1066).empty());
  CHECK(verdict_at(1067) == "rank 2 stalled: no layer completed for 10 s (--heartbeat-timeout)");
}

TEST_CASE_METHOD(Watched, "The first plan has the longer deadline") {
  watch.plan_submitted(at(0));
  CHECK(verdict_at(1800).empty());
  CHECK_THAT(verdict_at(1801), ContainsSubstring("for 1800 s (--startup-timeout)"));
}

TEST_CASE_METHOD(Watched, "A frozen node is named, and not the ranks that wait for it") {
  run_first_plan();
  watch.plan_submitted(at(0));
  watch.heard_from(1, at(2));
  watch.heard_from(0, at(11));
  CHECK_FALSE(watch.verdict(at(11)));
  CHECK(watch.verdict(at(13)) ==
        "lost ranks 2, 3 (node 1): no heartbeat for 10 s (--heartbeat-timeout)");
}

TEST_CASE_METHOD(Watched, "A slow start names those that are furthest behind") {
  watch.set_phase(0, Phase::kLoaded);
  watch.set_phase(3, Phase::kJoined);
  CHECK(verdict_at(1800).empty());
  CHECK(verdict_at(1801) == "rank 3 did not load the model within 1800 s (--startup-timeout)");
}

TEST_CASE_METHOD(Watched, "Each error is told once") {
  for (const int rank : {3, 0, 1}) watch.record(Failure{rank, "no memory"}, at(0));
  CHECK(verdict_at(0).empty());
  SECTION("with the ranks that had it") {
    watch.record(Failure{2, "no file"}, at(0));
    CHECK(verdict_at(1) == "ranks 0, 1, 3: no memory; rank 2: no file");
  }
  SECTION("or bare, if all did") {
    watch.record(Failure{2, "no memory"}, at(0));
    CHECK(verdict_at(1) == "no memory");
  }
}

TEST_CASE("A proof holds for one token, one connection and one direction") {
  using enum Handshake::Side;
  const Handshake handshake{"token", "first", "second"};
  const std::string proof = handshake.proof(kNode);
  CHECK(handshake.accepts(kNode, proof));
  CHECK_FALSE(handshake.accepts(kLeader, proof));
  CHECK_FALSE(handshake.accepts(kNode, ""));
  CHECK_FALSE(Handshake{"", "first", "second"}.accepts(kNode, proof));
  CHECK_FALSE(Handshake{"token", "other", "second"}.accepts(kNode, proof));
  CHECK_FALSE(Handshake{"token", "first", "other"}.accepts(kNode, proof));
  CHECK(make_nonce() != make_nonce());
}

TEST_CASE("Nodes are told apart by their model, and first of all by their version") {
  const Identity llama = identify({.model_dir = "tests/fixtures/models/llama"});
  CHECK_FALSE(difference(llama, identify({.model_dir = "tests/fixtures/models/./llama"}), 1));
  Identity other = identify({.model_dir = "tests/fixtures/models/mistral"});
  CHECK_THAT(difference(llama, other, 1).value(), ContainsSubstring("its model config"));
  other["version"] = "0.0.1";
  CHECK_THAT(difference(llama, other, 1).value(), ContainsSubstring("its version: 0.0.1, not "));
}

}  // namespace
}  // namespace sluice::engine::parallel
