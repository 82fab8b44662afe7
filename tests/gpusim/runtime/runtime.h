// The state behind the stand-in CUDA runtime. One lock covers it all, kernels' execution included.
// Only a thread that waits for another lets go of it within a call.
#pragma once

#include <driver_types.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/options.h"

namespace sim {

struct Device {
  std::uint64_t allocated = 0;
  cudaError_t sticky = cudaSuccess;
  bool busy = false;  // some thread is running its work, or is waiting in the middle of that
};

struct Runtime {
  void count(std::string_view event, std::uint64_t amount = 1);
  // Prints the fault, and makes every later call on the device fail.
  void record_fault(int device, const Fault& fault);

  std::recursive_mutex mutex;
  std::condition_variable_any changed;
  Options options;
  Memory memory;
  std::array<Device, kMaxDevices> devices;
  std::map<std::string, std::uint64_t, std::less<>> calls;
  std::vector<std::string> faults;
  bool skips_kernels = false;
  bool skews_wgmma = false;
};

// Never destroyed, since a program's own destructors call into it.
Runtime& runtime();

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool in_host_function = false;
};

ThreadState& this_thread();

// Ends a call with an error. A reason marks misuse, and is printed.
struct Refusal {
  cudaError_t error;
  std::string reason;
};

void require(bool condition, cudaError_t error, std::string_view reason = {});

// Runs the body of an API function. Sticky errors, from before or from within, are returned.
cudaError_t call(const char* name, sluice::FunctionRef<void()> body);
// The same for functions that work without a healthy device.
cudaError_t call_without_device(const char* name, sluice::FunctionRef<void()> body);

// Refuses a null pointer to a result.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, cudaErrorInvalidValue, "a null pointer");
  return *pointer;
}

}  // namespace sim
