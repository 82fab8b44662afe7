// What this process may use, container limits included. `root` stands for "/" in tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace sluice {

// Physical cores in the affinity mask, capped by the cgroup's CPU quota. At least 1.
int usable_cores(const std::filesystem::path& root = "/");

// Bytes that can still be committed without swapping or passing a cgroup limit.
std::int64_t available_memory(const std::filesystem::path& root = "/");

// For messages: "1.5 GiB".
std::string format_bytes(std::int64_t bytes);

}  // namespace sluice
