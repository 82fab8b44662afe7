#include <algorithm>
#include <random>
#include <utility>

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace sluice::scheduler::test {
namespace {

using Ids = std::vector<RequestId>;
using std::chrono::milliseconds;

// Serves one request at a time.
class Line {
 public:
  explicit Line(Order order) : rig(one_slot(), true, {.order = order}) {}

  RequestId add(int prompt_length, int max_tokens, int priority = 0, TenantId tenant = 0) {
    Request request = request_of(++next_token_, prompt_length, max_tokens);
    request.priority = priority;
    request.tenant = tenant;
    return add(request);
  }

  RequestId add(const Request& request) { return live_.emplace_back(rig.add(request)); }

  RequestId next_to_end() {
    for (;; rig.step()) {
      const auto ended =
          std::ranges::find_if(live_, [&](RequestId id) { return rig[id].finished; });
      if (ended == live_.end()) continue;
      const RequestId id = *ended;
      live_.erase(ended);
      return id;
    }
  }

  Ids order_of_ending() {
    Ids ids;
    while (!live_.empty()) ids.push_back(next_to_end());
    return ids;
  }

  Rig rig;

 private:
  static Capacity one_slot() {
    Capacity capacity = roomy();
    capacity.max_sequences = 1;
    return capacity;
  }

  TokenId next_token_ = 0;
  Ids live_;
};

TEST_CASE("Each policy serves a burst in its own order") {
  const auto order_under = [](Order order) {
    Line line(order);
    line.add(4, 50);
    line.add(100, 2);
    line.add(4, 2);
    line.add(4, 60, -1);
    return line.order_of_ending();
  };
  CHECK(order_under(Order::kArrival) == Ids{0, 1, 2, 3});
  CHECK(order_under(Order::kPriority) == Ids{3, 0, 1, 2});
  CHECK(order_under(Order::kShortest) == Ids{3, 2, 1, 0});
}

TEST_CASE("Shortest first does not count cached tokens as work") {
  Line line(Order::kShortest);
  line.rig.run(request_of(1000, 200, 1));
  const Ids ids = {line.add(50, 1), line.add(request_of(1000, 204, 1))};
  CHECK(line.order_of_ending() == Ids{ids[1], ids[0]});
}

TEST_CASE("An endless run of short requests passes a long one for eight times its work") {
  Line line(Order::kShortest);
  const RequestId longest = line.add(20, 20);  // 100 of work, and the others 8 each
  int passed = 0;
  for (line.add(4, 1); line.next_to_end() != longest; line.add(4, 1)) REQUIRE(++passed < 1000);
  CHECK_THAT(passed, WithinAbs(100, 10));
}

TEST_CASE("Shortest first keeps the turns of tenants") {
  Line line(Order::kShortest);
  for (const int length : {5, 4, 3, 2}) line.add(2, length);
  line.add(2, 100, 0, 1);
  line.add(2, 50, 0, 1);
  CHECK(line.order_of_ending() == Ids{3, 2, 5, 1, 4, 0});
}

TEST_CASE("A cancelled request gives up its own place, and not its tenant's last") {
  Line line(GENERATE(Order::kArrival, Order::kPriority, Order::kShortest));
  for (int i = 0; i < 4; ++i) line.add(2, 2);
  line.add(2, 2, 0, 1);
  line.rig.cancel(0);
  line.rig.cancel(1);
  CHECK(line.order_of_ending() == Ids{0, 1, 4, 2, 3});
}

TEST_CASE("Shortest first learns which prompts get short replies") {
  Line line(Order::kShortest);
  // The last words say what kind of reply follows, and every request has the same max_tokens.
  TokenId topic = 1000;
  const auto asking = [&](TokenId kind, int reply_length) {
    Request request = request_of(std::exchange(topic, topic + 10), 6, 500);
    request.prompt.insert(request.prompt.end(), {kind, kind + 1, kind + 2});
    request.sampling.stop_tokens = {answer_alone(request, roomy()).tokens[reply_length - 1]};
    return request;
  };
  for (int i = 0; i < 5; ++i) {
    line.rig.run(asking(10, 60));
    line.rig.run(asking(20, 5));
  }
  const Ids ids = {line.add(asking(10, 60)), line.add(asking(20, 5)), line.add(asking(10, 60)),
                   line.add(asking(20, 5))};
  const Ids order = line.order_of_ending();
  CHECK(std::is_permutation(order.begin(), order.begin() + 2, Ids{ids[1], ids[3]}.begin()));
}

TEST_CASE("A step's cost is learned through noise, while the machine slows and recovers") {
  const int overhead = GENERATE(3, 40, 300);
  std::mt19937 dice;
  StepCost cost;
  double pace = 0;
  for (int step = 0; step < 400; ++step) {
    // Large steps come mostly while it is slow, which would mislead a regression.
    const bool is_slow = step / 50 % 2 == 0;
    const int rows = 1 + static_cast<int>(dice() % (is_slow ? 4 * overhead : overhead));
    pace = is_slow ? 0.002 : 0.001;
    cost.record(rows, Seconds(pace * (overhead + rows) *
                              (0.9 + (0.002 * static_cast<double>(dice() % 100)))));
  }
  CHECK_THAT(cost.time(1).count() / (pace * (overhead + 1)), WithinAbs(1, 0.25));
  CHECK_THAT(cost.time(overhead).count() / (pace * 2 * overhead), WithinAbs(1, 0.15));
  CHECK_THAT(cost.rows_within(cost.time(77)), WithinAbs(77, 1e-6));
}

TEST_CASE("The budget follows an inter-token target while a stream waits for each step") {
  Capacity capacity = roomy();
  capacity.token_budget = 64;
  Rig rig(capacity, true, {.inter_token_target = milliseconds(40)});
  double pace = 0.001;
  rig.step_time = [&](int tokens) { return Seconds(pace * (8 + tokens)); };
  const RequestId stream = rig.add(request_of(1, 100, 1000));
  rig.step();
  CHECK(rig.share_of(stream) == 64);
  rig.step(3);

  const RequestId prompt = rig.add(request_of(2000, 1000, 1));
  const auto share_after = [&](int steps) {
    rig.step(steps);
    CHECK(rig.share_of(stream) == 1);
    return rig.share_of(prompt);
  };
  CHECK_THAT(share_after(1), WithinAbs(31, 1));
  pace = 0.002;
  CHECK_THAT(share_after(8), WithinAbs(11, 2));
  pace = 0.1;
  CHECK(share_after(8) == 4);  // the target is out of reach, and the prompt must not starve
  rig.cancel(stream);
  rig.step();
  CHECK(rig.share_of(prompt) == 64);
}

TEST_CASE("Overlap can be turned off, but not in a pipeline") {
  Capacity capacity = roomy();
  capacity.max_plans_in_flight = 2;
  capacity.pipelined = GENERATE(false, true);
  Rig rig(capacity, true, {.overlaps_steps = false});
  rig.add(request_of(1, 100, 1));
  CHECK(rig.submit());
  CHECK(rig.submit() == capacity.pipelined);
}

TEST_CASE("A chunk names only the blocks that are new") {
  Rig rig(roomy());
  rig.add(request_of(1, 15, 10));
  for (const auto& [first, count] : {std::pair{0, 4}, {4, 0}, {4, 1}, {5, 0}}) {
    rig.step();
    CHECK(rig.last_plan.chunks.at(0).first_block == first);
    CHECK(std::ssize(rig.last_plan.chunks.at(0).block_tables.at(0)) == count);
  }
}

}  // namespace
}  // namespace sluice::scheduler::test
