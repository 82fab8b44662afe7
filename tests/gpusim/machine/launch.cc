#include "tests/gpusim/machine/launch.h"

#include <algorithm>
#include <cfenv>
#include <deque>
#include <exception>
#include <numeric>
#include <thread>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/block.h"
#include "tests/gpusim/order.h"

namespace sim {
namespace {

// Hands out blocks to host threads, until none is left or one has faulted.
struct Queue {
  void work(Block& block) {
    std::fenv_t caller;
    std::fegetenv(&caller);
    std::fesetenv(FE_DFL_ENV);
    try {
      for (std::size_t i = next++; i < numbers.size() && !failed; i = next++) block.run(numbers[i]);
    } catch (...) {
      if (!failed.exchange(true)) fault = std::current_exception();
    }
    std::fesetenv(&caller);
  }

  std::vector<std::uint64_t> numbers;
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr fault;
};

}  // namespace

void execute(Launch& launch, KernelCounts& counts) {
  // One Block for each host thread, kept for its buffers. Kernels may run in exit handlers.
  static auto& blocks = *new std::deque<Block>;
  static std::uint64_t blocks_so_far = 1;
  launch.first_block = blocks_so_far;
  blocks_so_far += launch.grid.count();
  launch.fenced.assign(launch.grid.count() * ((launch.block.count() + kLanes - 1) / kLanes), 0);

  Queue queue;
  queue.numbers.resize(launch.grid.count());
  std::iota(queue.numbers.begin(), queue.numbers.end(), 0);
  Order(launch.seed).arrange(queue.numbers);

  const std::size_t workers = std::min<std::size_t>(launch.host_threads, queue.numbers.size());
  while (blocks.size() < workers) blocks.emplace_back();
  for (std::size_t i = 0; i < workers; ++i) blocks[i].prepare(launch);
  std::vector<std::thread> helpers;
  for (std::size_t i = 1; i < workers; ++i) {
    helpers.emplace_back([&queue, i] { queue.work(blocks[i]); });
  }
  queue.work(blocks[0]);
  for (std::thread& helper : helpers) helper.join();

  Tally& total = blocks[0].tally;
  counts.sites.resize(total.sites.size());
  for (std::size_t i = 0; i < workers; ++i) {
    Tally& tally = blocks[i].tally;
    for (std::size_t site = 0; site < tally.sites.size(); ++site) {
      add(counts.sites[site], tally.sites[site]);
    }
    if (i == 0) continue;
    total.loaded.absorb(tally.loaded);
    total.stored.absorb(tally.stored);
  }
  ++counts.whole.launches;
  counts.whole.unique_load_bytes += total.loaded.size() * kSectorBytes;
  counts.whole.unique_store_bytes += total.stored.size() * kSectorBytes;
  if (queue.fault) std::rethrow_exception(queue.fault);
  if (launch.overlaps && !launch.waited) {
    fail(FaultKind::kOther, 0, "overlap: {} ends without griddepcontrol.wait", launch.name);
  }
}

}  // namespace sim
