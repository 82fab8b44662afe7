#include "kernels/gloo/collectives.h"

#include "kernels/cpu/device.h"
#include "tests/support/ranks.h"

namespace sluice::test {
namespace {

using namespace kernels;

void open_cpu(Rank& rank, Rendezvous& rendezvous) {
  rank.device = cpu::make_device(1);
  rank.collectives = gloo::connect(rank.place, rendezvous);
}

TEST_CASE("Shards are summed in order, whatever the batch") {
  const auto [shards, stages] = GENERATE(std::pair{2, 2}, std::pair{3, 1}, std::pair{4, 1});
  Ranks ranks(shards, stages, open_cpu);
  check_exact_sums(ranks);
}

TEST_CASE("Parts of any width are gathered") {
  Ranks ranks(3, 1, open_cpu);
  check_gather(ranks, {Ranks::kCols, 7, 300}, DType::kF32);
  check_gather(ranks, {5, 0, 2}, DType::kF16);
}

TEST_CASE("Rows pass from stage to stage") {
  const int shards = GENERATE(1, 2);
  Ranks ranks(shards, 3, open_cpu);
  check_relay(ranks);
}

TEST_CASE("An abort ends a wait, and all later operations") {
  Ranks ranks(2, 1, open_cpu);
  check_abort(ranks);
}

TEST_CASE("A rank that goes away is named") {
  Ranks ranks(2, 1, open_cpu);
  const auto errors = ranks.errors_of(
      [](Rank& rank) { rank.index == 0 ? reduce_once(rank) : rank.collectives.reset(); });
  CHECK_THAT(errors[0], ContainsSubstring("lost the connection to rank 1"));
}

TEST_CASE("A rendezvous that gives up ends the connecting") {
  struct Deserted final : Rendezvous {
    void set(const std::string& /*key*/, const std::string& /*value*/) override {}
    std::string get(const std::string& /*key*/) override { throw Error("nobody came"); }
  } rendezvous;
  CHECK_THROWS_WITH(gloo::connect({.shards = 2}, rendezvous), "nobody came");
}

}  // namespace
}  // namespace sluice::test
