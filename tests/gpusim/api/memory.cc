#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstring>

#include "tests/gpusim/runtime/spans.h"
#include "tests/gpusim/runtime/streams.h"

using namespace sim;

namespace {

// What an allocation takes from the device.
std::uint64_t footprint(std::uint64_t bytes) { return (bytes + 511) / 512 * 512; }

std::uint64_t free_bytes() {
  const std::uint64_t total = runtime().options.memory_bytes();
  return total - std::min(total, runtime().devices[this_thread().device].allocated);
}

void allocate_pinned(void** pointer, std::size_t bytes) {
  streams().check_unsafe_call();
  require(!runtime().options.injects("host-oom"), cudaErrorMemoryAllocation);
  out(pointer) = nullptr;
  if (bytes == 0) return;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, cudaErrorMemoryAllocation);
  std::memset(pages, kPoison, bytes);
  runtime().memory.pin(pages, bytes);
  *pointer = pages;
}

// Freeing waits for the device.
Region& region_to_free(void* pointer, bool on_device) {
  streams().check_unsafe_call();
  Region* region = runtime().memory.find(reinterpret_cast<std::uint64_t>(pointer));
  require(region != nullptr && region->start() == reinterpret_cast<std::uint64_t>(pointer) &&
              is_on_device(pointer) == on_device,
          cudaErrorInvalidValue, "not the start of a live allocation of this kind");
  streams().finish_device(on_device ? region->device() : this_thread().device);
  return *region;
}

void enqueue_fill(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  require(region_of(pointer, bytes) != nullptr, cudaErrorInvalidValue, "pageable memory");
  streams().enqueue(streams().find(stream), [=] {
    live_region(pointer, bytes).fill(reinterpret_cast<std::uint64_t>(pointer), value, bytes);
  });
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call(__func__, [&] {
    streams().check_unsafe_call();
    require(!runtime().options.injects("oom") && bytes <= free_bytes(), cudaErrorMemoryAllocation);
    out(pointer) = nullptr;
    if (bytes == 0) return;
    const Region& region = runtime().memory.allocate(this_thread().device, bytes);
    runtime().devices[region.device()].allocated += footprint(bytes);
    *pointer = reinterpret_cast<void*>(region.start());  // NOLINT(performance-no-int-to-ptr)
  });
}

cudaError_t cudaFree(void* pointer) {
  return call(__func__, [&] {
    if (pointer == nullptr) return;
    const Region& region = region_to_free(pointer, true);
    runtime().devices[region.device()].allocated -= footprint(region.bytes());
    runtime().memory.release(region);
  });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return call(__func__, [&] { allocate_pinned(pointer, bytes); });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { allocate_pinned(pointer, bytes); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return call(__func__, [&] {
    if (pointer == nullptr) return;
    const Region& region = region_to_free(pointer, false);
    munmap(pointer, region.bytes());
    runtime().memory.release(region);
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pinned, unsigned /*flags*/) {
  return call(__func__, [&] {
    require(!is_on_device(pinned) && region_of(pinned, 1) != nullptr, cudaErrorInvalidValue,
            "not pinned memory");
    out(on_device) = pinned;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call(__func__, [&] {
    out(free) = free_bytes();
    out(total) = runtime().options.memory_bytes();
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] { enqueue_fill(pointer, value, bytes, stream); });
}

// Despite its name, it does not wait unless the memory is pinned.
cudaError_t cudaMemset(void* pointer, int value, std::size_t bytes) {
  return call(__func__, [&] {
    enqueue_fill(pointer, value, bytes, nullptr);
    if (!is_on_device(pointer)) streams().finish(streams().find(nullptr).tail);
  });
}
