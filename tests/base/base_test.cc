#include <sched.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <thread>

#include "base/ascii.h"
#include "base/exact_math.h"
#include "base/machine.h"
#include "base/numa.h"
#include "base/thread_pool.h"
#include "tests/support/catch.h"
#include "tests/support/temp_dir.h"

namespace sluice::test {
namespace {

TEST_CASE("the pool runs every task once, also with more threads than cores") {
  ThreadPool pool(GENERATE(1, 2, 9));
  int wrong = 0;
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 40);
    pool.run(static_cast<int>(runs.size()), [&](int index, int) { ++runs[index]; });
    wrong += static_cast<int>(runs != std::vector(runs.size(), 1));
  }
  CHECK(wrong == 0);
}

TEST_CASE("sleeping workers wake, and take over the share of one that is held up") {
  constexpr int kTasks = 20;
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> finished = 0;
  pool.run(kTasks, [&](int index, int) {
    while (index == 0 && finished < kTasks - 1) std::this_thread::yield();
    ++finished;
  });
  CHECK(finished == kTasks);
}

TEST_CASE("a task's exception reaches the caller, and the pool goes on") {
  ThreadPool pool(3);
  const auto failing = [](int index, int) {
    if (index == 7) throw Error("task {}", index);
  };
  CHECK_THROWS_WITH(pool.run(10, failing), "task 7");
  CHECK_NOTHROW(pool.run(5, failing));
}

TEST_CASE("the tightest cgroup limit binds, and the page cache counts as free") {
  const TempDir root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  CHECK(available_memory(root.path()) == 8000 * 1024);
  SECTION("version 2") {
    root.write("proc/self/cgroup", "0::/pod/app\n");
    root.write("sys/fs/cgroup/pod/app/memory.max", "max\n");
    root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
    root.write("sys/fs/cgroup/pod/memory.current", "3000\n");
    root.write("sys/fs/cgroup/pod/memory.stat", "anon 1\nactive_file 400\ninactive_file 600\n");
    root.write("sys/fs/cgroup/pod/app/cpu.max", "150000 100000\n");
  }
  SECTION("version 1") {
    root.write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    root.write("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 1000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  }
  CHECK(available_memory(root.path()) == 3000);
  CHECK(usable_cores(root.path()) == 1);
}

TEST_CASE("a NUMA node is usable if this process may run on one of its cores") {
  const TempDir root;
  CHECK(usable_numa_nodes(root.path()) == 0);
  const auto add_core = [&](int node, int cpu) {
    root.write(fmt::format("sys/devices/system/node/node{}/cpu{}/online", node, cpu), "1\n");
  };
  const int cpu = ::sched_getcpu();
  add_core(0, cpu);
  add_core(1, CPU_SETSIZE);
  add_core(3, cpu);
  CHECK(usable_numa_nodes(root.path()) == 0b1001);
}

TEST_CASE("exact math agrees with libm") {
  double worst = 0;
  for (int step = -2000; step <= 2000; ++step) {
    const double x = step * 0.3217;
    const double angle = x * x * x / 17;
    const auto [sin, cos] = exact::sincos(angle);
    worst = std::max({worst, std::abs(exact::exp(x) / std::exp(x) - 1),
                      std::abs(exact::log(std::exp(x)) - x) / std::max(1.0, std::abs(x)),
                      std::abs(sin - std::sin(angle)), std::abs(cos - std::cos(angle))});
  }
  CHECK(worst < 1e-15);
}

TEST_CASE("only ASCII letters have a case") {
  CHECK(lowercase("@AZ[ É") == "@az[ É");
  CHECK(equal_ignoring_case("Content-Type", "content-TYPE"));
  CHECK_FALSE(equal_ignoring_case("@[", "`{"));
  CHECK_FALSE(equal_ignoring_case("Bearer", "Bearer "));
}

}  // namespace
}  // namespace sluice::test
