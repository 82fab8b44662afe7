#include "base/machine.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

#include "base/numa.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// The number in the given column of a one-line file. Empty for "max" and for a missing file.
std::optional<std::int64_t> read_number(const fs::path& path, int column = 0) {
  std::ifstream file(path);
  std::int64_t value = 0;
  for (int i = 0; i <= column; ++i) file >> value;
  return file ? std::optional(value) : std::nullopt;
}

// The number after `key` in a file of "key number" lines.
std::optional<std::int64_t> read_entry(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string name;
    std::int64_t value = 0;
    if (fields >> name >> value && name == key) return value;
  }
  return std::nullopt;
}

// The folders of this process's cgroup and its ancestors, each of which may set a limit. Version 2
// has one hierarchy with no name; version 1 has one per controller.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(file, id, ':') &&
                                           std::getline(file, controllers, ':') &&
                                           std::getline(file, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Two hardware threads of one core share its FMA units, so a second worker there gains nothing.
int physical_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<std::int64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const fs::path siblings =
        root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(read_number(siblings).value_or(cpu));
  }
  return static_cast<int>(cores.size());
}

std::optional<std::int64_t> cpu_quota(const fs::path& folder) {
  auto quota = read_number(folder / "cpu.max");
  auto period = read_number(folder / "cpu.max", 1);
  if (!quota) {
    quota = read_number(folder / "cpu.cfs_quota_us");
    period = read_number(folder / "cpu.cfs_period_us");
  }
  if (!quota || !period || *quota <= 0 || *period <= 0) return std::nullopt;
  return *quota / *period;  // rounded down: a throttled worker holds up all the others
}

// The page cache is charged to the cgroup but given back on demand, so it counts as free.
std::optional<std::int64_t> memory_headroom(const fs::path& folder) {
  auto limit = read_number(folder / "memory.max");
  auto used = read_number(folder / "memory.current");
  std::string prefix;
  if (!limit) {
    limit = read_number(folder / "memory.limit_in_bytes");
    used = read_number(folder / "memory.usage_in_bytes");
    prefix = "total_";
  }
  if (!limit) return std::nullopt;
  const fs::path stat = folder / "memory.stat";
  const std::int64_t cached = read_entry(stat, prefix + "active_file").value_or(0) +
                              read_entry(stat, prefix + "inactive_file").value_or(0);
  return *limit - std::clamp<std::int64_t>(used.value_or(0) - cached, 0, *limit);
}

}  // namespace

int usable_cores(const fs::path& root) {
  std::int64_t cores = physical_cores(root);
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    cores = std::min(cores, cpu_quota(folder).value_or(cores));
  }
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::uint64_t usable_numa_nodes(const fs::path& root) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  std::uint64_t nodes = 0;
  std::error_code ignored;
  for (int node = 0; node < 64; ++node) {
    const fs::path folder = root / fmt::format("sys/devices/system/node/node{}", node);
    if (!fs::exists(folder, ignored)) continue;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) && fs::exists(folder / fmt::format("cpu{}", cpu), ignored)) {
        nodes |= std::uint64_t{1} << node;
      }
    }
  }
  return nodes;
}

std::int64_t available_memory(const fs::path& root) {
  const auto kibibytes = read_entry(root / "proc/meminfo", "MemAvailable:");
  std::int64_t bytes =
      kibibytes ? *kibibytes * 1024 : ::sysconf(_SC_AVPHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    bytes = std::min(bytes, memory_headroom(folder).value_or(bytes));
  }
  return bytes;
}

std::string format_bytes(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  if (amount < 1024) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} TiB", amount / 1024);
}

}  // namespace sluice
