#include "tests/gpusim/api/library.h"

#include <chrono>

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
  return call("library_launches", [&] {
    Stream& found = streams().find(stream);
    require(found.device == this_thread().device, cudaErrorInvalidResourceHandle,
            "the stream belongs to another device");
    streams().enqueue(found, std::move(action));
  });
}

std::byte* resolve(const void* pointer, std::size_t bytes) { return live_bytes(pointer, bytes); }

void poison(void* pointer, std::size_t bytes) {
  live_region(pointer, bytes).fill(reinterpret_cast<std::uint64_t>(pointer), kPoison, bytes);
}

void fault(const std::string& message) { fail(FaultKind::kOther, 0, "{}", message); }

void locked(sluice::FunctionRef<void()> body) {
  const std::lock_guard lock(runtime().mutex);
  body();
}

bool has_faulted(int device) { return runtime().devices[device].sticky != cudaSuccess; }

bool wait_until(sluice::FunctionRef<bool()> ready) {
  // Counting naps rather than reading a clock forgives a process that was stopped or starved.
  constexpr int kNapsPerSecond = 20;
  constexpr std::chrono::milliseconds kNap(1000 / kNapsPerSecond);
  Runtime& state = runtime();
  for (int naps = 0; naps < kNapsPerSecond * state.options.patience;) {
    const std::uint64_t before = streams().actions_run();
    if (state.changed.wait_for(state.mutex, kNap, ready)) return true;
    naps = streams().actions_run() == before ? naps + 1 : 0;
  }
  return false;
}

void notify() { runtime().changed.notify_all(); }

}  // namespace sim::library
