// What the stand-in runtime exports for the stand-ins of other libraries.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <functional>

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

}  // namespace sim::library
