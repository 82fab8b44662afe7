// Ranges of memory as the API names them: on a device, pinned, or pageable.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/gpusim/machine/memory.h"

namespace sim {

bool is_on_device(const void* pointer);

// The allocation that holds the range, or null for pageable memory. Refuses a range that leaves its
// allocation.
Region* region_of(const void* pointer, std::uint64_t bytes);

// For queued work: the allocation that still holds the range. Throws Fault if there is none.
Region& live_region(const void* pointer, std::uint64_t bytes);
std::byte* live_bytes(const void* pointer, std::uint64_t bytes);

}  // namespace sim
