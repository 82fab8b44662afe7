#include "tests/gpusim/runtime/spans.h"

#include "tests/gpusim/runtime/runtime.h"

namespace sim {

bool is_on_device(const void* pointer) {
  return Memory::is_device_address(reinterpret_cast<std::uint64_t>(pointer));
}

Region* region_of(const void* pointer, std::uint64_t bytes) {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  Region* region = runtime().memory.find(address);
  require(region != nullptr ? region->holds(address, bytes)
                            : pointer != nullptr && !is_on_device(pointer),
          cudaErrorInvalidValue, "the range is not within one allocation");
  return region;
}

Region& live_region(const void* pointer, std::uint64_t bytes) {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  Region* region = runtime().memory.find(address);
  if (region == nullptr || !region->holds(address, bytes)) {
    fail(FaultKind::kAddress, 0, "out of bounds: queued work uses {} bytes at {:#x}", bytes,
         address);
  }
  return *region;
}

std::byte* live_bytes(const void* pointer, std::uint64_t bytes) {
  return live_region(pointer, bytes).range(reinterpret_cast<std::uint64_t>(pointer), bytes);
}

}  // namespace sim
