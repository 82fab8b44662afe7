#include "tests/gpusim/api/library.h"

#include "tests/gpusim/runtime/spans.h"
#include "tests/gpusim/runtime/streams.h"

namespace sim::library {

void count(const char* function) {
  const std::lock_guard lock(runtime().mutex);
  runtime().count(function);
}

bool injects(const char* kind) {
  const std::lock_guard lock(runtime().mutex);
  return runtime().options.injects(kind);
}

bool is_accessible(const void* pointer, std::size_t bytes) {
  const std::lock_guard lock(runtime().mutex);
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  const Region* region = runtime().memory.find(address);
  return region != nullptr && region->holds(address, bytes) &&
         (region->device() == kHost || region->device() == this_thread().device);
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> action) {
  return call("library_launches",
              [&] { streams().enqueue(streams().find(stream), std::move(action)); });
}

std::byte* resolve(const void* pointer, std::size_t bytes) { return live_bytes(pointer, bytes); }

void poison(void* pointer, std::size_t bytes) {
  live_region(pointer, bytes).fill(reinterpret_cast<std::uint64_t>(pointer), kPoison, bytes);
}

}  // namespace sim::library
