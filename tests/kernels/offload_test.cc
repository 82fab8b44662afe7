#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/harness/random.h"
#include "kernels/offload/planner.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::offload;

constexpr int kLayers = 4;
constexpr int kExperts = 8;

// A fetch takes 1 s. The CPU takes 0.3 s for up to three rows, and 0.1 s for each further one.
constexpr Rates kRates{.fetched_bytes = 3, .cpu_bytes = 10, .cpu_multiply_adds = 10};

Planner make_planner(int slots) {
  Planner planner(std::vector(kLayers, LayerSize{kExperts, 3, 1}), slots);
  planner.set_rates(kRates);
  return planner;
}

std::vector<int> experts_of(const std::vector<Fetch>& fetches) {
  std::vector<int> experts(fetches.size());
  std::ranges::transform(fetches, experts.begin(), &Fetch::expert);
  return experts;
}

TEST_CASE("the busiest misses are fetched, until the bus and the CPU would finish together") {
  Planner planner = make_planner(kExperts);
  planner.fill();  // with experts 0 and 1 of each layer
  const std::vector rows{50, 0, 1, 40, 2, 30, 0, 9};
  const bool exact = GENERATE(false, true);
  const Turn& turn = planner.plan(3, rows, 64, exact, false);
  CHECK(turn.cached == 1);
  CHECK(turn.waits);
  CHECK(experts_of(turn.needed) == (exact ? std::vector{3, 5, 7, 4, 2} : std::vector{3, 5}));
  CHECK(turn.on_cpu == (exact ? 0 : 3));
}

TEST_CASE("an expert that the CPU keeps computing moves to the GPU, and no step waits for it") {
  Planner planner = make_planner(kExperts);
  planner.fill();
  const std::vector rows{0, 0, 0, 0, 0, 1, 0, 0};
  CHECK(planner.plan(0, rows, 1, false, false).on_cpu == 1);
  for (int step = 0; step < 20; ++step) CHECK_FALSE(planner.plan(0, rows, 1, false, false).waits);
  CHECK(planner.plan(0, rows, 1, false, false).cached == 1);
}

TEST_CASE("a large step fetches a layer ahead, and leaves the hot experts where they are") {
  Planner planner = make_planner(3 * kExperts);
  planner.fill();
  const std::vector<int> rows{20, 20, 20, 20, 20, 20, 20, 400};
  for (int layer = 0; layer < kLayers; ++layer) {
    const Turn& turn = planner.plan(layer, rows, 540, true, true);
    if (layer == 1 || layer == 2) CHECK(turn.needed.empty());
    CHECK(turn.waits);
  }
  for (int layer = 0; layer < kLayers; ++layer) {
    CHECK(planner.plan(layer, std::vector{0, 0, 0, 0, 0, 0, 0, 1}, 1, true, false).cached == 1);
  }
}

// Slots whose fetches arrive as late as the planner allows.
class Slots {
 public:
  explicit Slots(int count) : held_(count) {}

  void start(const std::vector<Fetch>& fetches) {
    for (const Fetch& fetch : fetches) {
      queue_.push_back(fetch);
      held_.at(fetch.slot) = {-1, -1};
    }
  }

  void wait() {
    for (const auto& [layer, expert, slot] : std::exchange(queue_, {}))
      held_[slot] = {layer, expert};
  }

  bool fetching() const { return !queue_.empty(); }
  bool holds(int slot, int layer, int expert) const {
    return held_.at(slot) == std::pair(layer, expert);
  }

 private:
  std::vector<std::pair<int, int>> held_;
  std::vector<Fetch> queue_;
};

TEST_CASE("every expert with rows is computed once, from a slot that holds it") {
  const int count = kExperts + GENERATE(0, 3, 16, 24);
  Planner planner = make_planner(count);
  Slots slots(count);
  slots.start(planner.fill());
  slots.wait();
  harness::Random random(count);
  for (int turns = 0; turns < 800; ++turns) {
    const int layer = turns % kLayers;
    const int most = random.one_of({1, 1, 4, 60});
    const bool exact = random.chance();
    std::vector<int> rows(kExperts);
    for (int& own : rows) own = random.chance() ? random.between(0, most) : 0;
    if (random.between(0, 3) == 0) slots.wait();

    const Turn& turn = planner.plan(layer, rows, most, exact, slots.fetching());
    slots.start(turn.needed);
    if (turn.waits) slots.wait();
    slots.start(turn.ahead);
    for (int expert = 0; expert < kExperts; ++expert) {
      const bool on_gpu = turn.gpu_slots[expert] != kAbsentExpert;
      const bool on_cpu = turn.cpu_slots[expert] == expert;
      REQUIRE(on_gpu + on_cpu == (rows[expert] > 0));
      REQUIRE_FALSE((exact && on_cpu));
      if (on_gpu) REQUIRE(slots.holds(turn.gpu_slots[expert], layer, expert));
    }
  }
}

}  // namespace
}  // namespace sluice::test
