#include <algorithm>

#include "scheduler/block_pool.h"
#include "scheduler/prefix_cache.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace sluice::scheduler::test {
namespace {

TEST_CASE("The pool gives freed blocks, then untouched ones, then those cached longest") {
  BlockPool pool(4);
  Block a = pool.allocate();
  Block b = pool.allocate();
  Block c = pool.allocate();
  pool.keep(a);
  pool.keep(b);
  b.reset();
  a.reset();
  c.reset();
  CHECK(pool.cached() == 2);
  CHECK(pool.free() == 2);

  std::vector<Block> held;
  for (const BlockId expected : {2, 3, 1, 0}) {
    CHECK(held.emplace_back(pool.allocate()).id() == expected);
  }
  held.clear();
  CHECK(pool.free() == 4);
}

TEST_CASE("A block returns with its last reference") {
  BlockPool pool(1);
  Block first = pool.allocate();
  Block second = pool.share(first.id());
  first.reset();
  CHECK(pool.used() == 1);
  first = std::move(second);
  CHECK(pool.used() == 1);
  first = {};
  CHECK(pool.used() == 0);
}

TEST_CASE("Tree nodes last only while a path or a cached block needs them") {
  PrefixCache cache(cramped(4), true);
  {
    PrefixCache::Path path(cache, "salt");
    path.extend(request_of(1, 400'000, 0).prompt);  // too deep to free by recursion
    path.publish(2, 0, cache.allocate());
  }
  CHECK(cache.node_count() == 4);
  cache.allocate();
  CHECK(cache.node_count() == 0);
}

TEST_CASE("An exact request makes its steps exact, and reuses no block of an inexact one") {
  Capacity capacity = roomy();
  capacity.always_exact = GENERATE(false, true);
  Rig rig(capacity);
  const Request plain = request_of(1, 10, 3);
  Request exact = plain;
  exact.exact = true;

  rig.run(plain);
  CHECK(rig.last_plan.exact == capacity.always_exact);
  CHECK(rig.run(plain).cached_tokens == 8);
  CHECK(rig.run(exact).cached_tokens == (capacity.always_exact ? 8 : 0));
  CHECK(rig.run(exact).cached_tokens == 8);

  rig.add(request_of(100, 4, 20));
  rig.add(exact);
  for (int step = 0; step < 3; ++step) {
    rig.step();
    CHECK(rig.last_plan.exact);
  }
  rig.step();
  CHECK(rig.last_plan.exact == capacity.always_exact);
}

TEST_CASE("Without caching, one request after another touches no new memory") {
  Rig rig(roomy(), false);
  for (int i = 0; i < 5; ++i) CHECK(rig.run(request_of(1, 20, 5)).cached_tokens == 0);
  CHECK(rig.executor.highest_block == 5);
  CHECK(rig.scheduler.stats().prefix_queries == 0);
}

TEST_CASE("A hit covers whole blocks and leaves a token to compute") {
  Rig rig(roomy());
  CHECK(rig.run(request_of(1, 20, 1)).cached_tokens == 0);
  CHECK(rig.run(request_of(1, 20, 1)).cached_tokens == 16);
  CHECK(rig.run(request_of(1, 21, 1)).cached_tokens == 20);
  Request fork = request_of(1, 20, 1);
  fork.prompt[11] = 999;
  CHECK(rig.run(fork).cached_tokens == 8);
  CHECK(rig.run(request_of(5, 16, 1)).cached_tokens == 0);  // the same blocks, shifted
  CHECK(rig.all_exact());
  CHECK(rig.scheduler.stats().prefix_queries == 97);
  CHECK(rig.scheduler.stats().prefix_hits == 44);
}

TEST_CASE("Output is cached for the next turn") {
  Rig rig(roomy());
  Request request = request_of(1, 6, 10);
  for (const TokenId token : rig.run(request).answer.tokens) request.prompt.push_back(token);
  request.prompt.push_back(7);
  CHECK(rig.run(request).cached_tokens == 12);  // the 16th token was sampled, never computed
  CHECK(rig.all_exact());
}

TEST_CASE("Salts keep caches apart") {
  Rig rig(roomy());
  Request request = request_of(1, 21, 1);
  for (const int expected : {0, 20}) {
    for (const char* salt : {"", "a", "ab", "\1\2\3\4"}) {
      request.cache_salt = salt;
      CHECK(rig.run(request).cached_tokens == expected);
    }
  }
}

TEST_CASE("Eviction takes the tail of the prefix used longest ago") {
  Rig rig(cramped(48));
  rig.run(request_of(100, 16, 1));
  rig.run(request_of(200, 16, 1));
  rig.run(request_of(100, 16, 1));
  rig.run(request_of(300, 24, 1));
  CHECK(rig.run(request_of(100, 16, 1)).cached_tokens == 12);
  CHECK(rig.run(request_of(200, 16, 1)).cached_tokens == 4);
}

TEST_CASE("Choices of one prompt compute it once") {
  Capacity capacity = roomy();
  capacity.max_plans_in_flight = GENERATE(1, 3);
  Rig rig(capacity);
  Request request = request_of(1, 101, 5);
  for (; request.sampling.choice < 4; ++request.sampling.choice) rig.add(request);
  const RequestId unrelated = rig.add(request_of(500, 4, 1));
  rig.step();
  CHECK(rig[unrelated].finished);
  rig.run_until_idle();
  CHECK(rig.scheduler.stats().step_tokens == 100 + (4 * 5) + 4);
  CHECK(rig.all_exact());
}

TEST_CASE("A follower takes over from a cancelled leader") {
  Rig rig(roomy());
  const RequestId leader = rig.add(request_of(1, 100, 5));
  const RequestId follower = rig.add(request_of(1, 100, 5));
  rig.step(2);
  rig.cancel(leader);
  rig.run_until_idle();
  CHECK(rig[follower].cached_tokens == 32);
  CHECK(rig.all_exact());
}

TEST_CASE("A cached prompt is still scored in full") {
  Rig rig(roomy());
  Request request = request_of(1, 30, 2);
  rig.run(request);
  const int cached_blocks = rig.scheduler.stats().cached_blocks;
  request.sampling.prompt_logprobs = 1;
  CHECK(rig.run(request).answer.prompt_scores.size() == 29);
  CHECK(rig.all_exact());
  CHECK(rig.scheduler.stats().cached_blocks == cached_blocks);
}

TEST_CASE("Blocks that slide out of a window are given up") {
  Capacity capacity = roomy();
  capacity.cache_groups = {kFull, window_of(8)};
  Rig rig(capacity, false);
  rig.add(request_of(1, 96, 10));
  rig.step(7);
  const auto& tables = rig.executor.tables_of(0);
  CHECK(std::ranges::count(tables[0], kNoBlock) == 0);
  CHECK(std::ranges::count(tables[1], kNoBlock) == 22);
  CHECK(rig.scheduler.stats().used_blocks == 25 + 3);
}

TEST_CASE("Windowed sequences share a pool that could not hold them whole") {
  Capacity capacity = cramped(256);
  capacity.cache_groups = {window_of(8)};
  Rig rig(capacity);
  for (int i = 0; i < 4; ++i) rig.add(request_of(1000 + i, 150, 100));
  rig.step(60);
  CHECK(rig.scheduler.stats().running == 4);
  rig.run_until_idle();
  CHECK(rig.scheduler.stats().preemptions == 0);
  CHECK(rig.all_exact());
}

TEST_CASE("With mixed groups, a hit needs the window that ends there and nothing before it") {
  Capacity capacity = cramped(64);
  capacity.cache_groups = {kFull, window_of(5)};
  capacity.num_blocks *= 2;
  Rig rig(capacity);
  rig.run(request_of(1, 40, 1));     // caches 20 of the 32 blocks
  rig.run(request_of(1000, 32, 1));  // evicts the first four that slid out
  if (GENERATE(true, false)) {
    CHECK(rig.run(request_of(1, 41, 1)).cached_tokens == 40);
  } else {
    CHECK(rig.run(request_of(1, 17, 1)).cached_tokens == 0);
  }
  CHECK(rig.all_exact());
}

}  // namespace
}  // namespace sluice::scheduler::test
