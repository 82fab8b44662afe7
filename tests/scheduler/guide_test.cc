#include "scheduler/guide.h"

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace sluice::scheduler::test {
namespace {

Capacity small_vocabulary(int plans_in_flight) {
  Capacity capacity = roomy();
  capacity.vocab_size = 200;
  capacity.max_plans_in_flight = plans_in_flight;
  return capacity;
}

Request constrained(Request request, int length = 1000) {
  request.constraint = std::make_shared<FakeConstraint>(length);
  return request;
}

TEST_CASE("A constrained stream gets a token from every plan, however many are in flight") {
  Rig rig(small_vocabulary(GENERATE(1, 2, 3)));
  const RequestId id = rig.add(constrained(request_of(1, 4, 20)));
  rig.step(10);
  CHECK(rig.output_length(id) == 10);
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("Late masks hold up only their own stream, which takes no rows meanwhile") {
  Rig rig(small_vocabulary(GENERATE(1, 2)));
  const RequestId slow = rig.add(constrained(request_of(1, 4, 30)));
  const RequestId free = rig.add(request_of(100, 4, 30));
  rig.step(3);
  rig.masks_stall = true;
  rig.step(10);
  CHECK(rig.output_length(slow) == 3);
  CHECK(rig.output_length(free) == 13);
  CHECK(rig.share_of(slow) == 0);

  // The masks that came late serve the next try, with no further work.
  rig.make_masks();
  rig.step(2);
  CHECK(rig.output_length(slow) == 4);
  rig.run_until_idle();
  CHECK(rig.all_exact());
}

TEST_CASE("A constraint that allows nothing ends its request") {
  Rig rig(small_vocabulary(2));
  const Answer& answer = rig.run(constrained(request_of(1, 4, 30), 5)).answer;
  CHECK(answer.tokens.size() == 5);
  CHECK(answer.finish == FinishReason::kDeadEnd);
  CHECK(rig.all_blocks_returned());
}

TEST_CASE("Drafts get masks up to the first that is refused, and leave no trace") {
  Guide guide(std::make_shared<FakeConstraint>(), 8, [](const auto& task) { task(); });
  const auto settled = [&](const std::vector<TokenId>& drafts) {
    const auto pending = guide.masks(drafts);
    const std::span<const Mask> masks = pending->await({});
    return std::vector(masks.begin(), masks.end());
  };
  // The output's sum must stay 1 more than a multiple of 3.
  CHECK(settled({4, 3, 5, 3}) == std::vector<Mask>{{0b10010010}, {0b01001000}, {0b01001000}});
  guide.accept(std::vector<TokenId>{7});
  CHECK(settled({}) == std::vector<Mask>{{0b01001000}});
}

}  // namespace
}  // namespace sluice::scheduler::test
