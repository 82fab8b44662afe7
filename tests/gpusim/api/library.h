// What the stand-in runtime exports for the stand-ins of other libraries.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <functional>
#include <string>

#include "base/function_ref.h"

namespace sim::library {

// Counts a call of `function`.
void count(const char* function);
bool injects(const char* kind);
// Whether the range lies within one allocation that the current device can reach.
bool is_accessible(const void* pointer, std::size_t bytes);

// Queues `action` as a kernel would be, in a capture too.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> action);
// Inside an action: where device memory really is. Faults the device if it has been freed.
std::byte* resolve(const void* pointer, std::size_t bytes);
// Inside an action: fills device memory with poison.
void poison(void* pointer, std::size_t bytes);
// Inside an action: ends it, and faults the device.
[[noreturn]] void fault(const std::string& message);

// Runs `body` under the runtime's lock, as actions are. That guards a library's own state too.
void locked(sluice::FunctionRef<void()> body);
// The rest need that lock.
bool has_faulted(int device);
// Lets other threads in until `ready`. Returns false if no device has run anything for as long as
// the option "patience" allows.
bool wait_until(sluice::FunctionRef<bool()> ready);
// Has waiting threads look again.
void notify();

}  // namespace sim::library
