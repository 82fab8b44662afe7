#include "tests/gpusim/runtime/runtime.h"

#include <cstdio>
#include <cstdlib>

#include "tests/gpusim/runtime/report.h"

namespace sim {
namespace {

Runtime* start() {
  auto* state = new Runtime;
  for (const std::string_view name : Options::kNames) {
    const std::string variable = Options::variable(name);
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr || state->options.set(name, value)) continue;
    fmt::print(stderr, "gpusim: bad value in {}={}\n", variable, value);
    std::_Exit(2);
  }
  std::atexit(write_report);
  return state;
}

cudaError_t error_of(FaultKind kind) {
  switch (kind) {
    case FaultKind::kUnsupported: return cudaErrorInvalidPtx;
    case FaultKind::kAddress: return cudaErrorIllegalAddress;
    case FaultKind::kAlignment: return cudaErrorMisalignedAddress;
    case FaultKind::kAssertion: return cudaErrorAssert;
    case FaultKind::kOther: break;
  }
  return cudaErrorLaunchFailure;
}

}  // namespace

Runtime& runtime() {
  static Runtime* const state = start();
  return *state;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void Runtime::count(std::string_view event, std::uint64_t amount) {
  auto entry = calls.find(event);
  if (entry == calls.end()) entry = calls.emplace(event, 0).first;
  entry->second += amount;
}

void Runtime::record_fault(int device, const Fault& fault) {
  const char* prefix = fault.kind == FaultKind::kUnsupported ? "unsupported: " : "";
  faults.push_back(fmt::format("{}{}", prefix, fault.what()));
  fmt::print(stderr, "gpusim: {}\n", faults.back());
  devices[device].sticky = error_of(fault.kind);
}

void require(bool condition, cudaError_t error, std::string_view reason) {
  if (!condition) throw Refusal{error, std::string(reason)};
}

cudaError_t call_without_device(const char* name, sluice::FunctionRef<void()> body) {
  Runtime& state = runtime();
  const std::lock_guard lock(state.mutex);
  state.count(name);
  cudaError_t error = cudaSuccess;
  try {
    require(!this_thread().in_host_function, cudaErrorNotPermitted, "called by a host function");
    body();
  } catch (const Refusal& refusal) {
    if (!refusal.reason.empty()) fmt::print(stderr, "gpusim: {}: {}\n", name, refusal.reason);
    error = refusal.error;
  } catch (const Fault& fault) {
    state.record_fault(this_thread().device, fault);
    error = error_of(fault.kind);
  } catch (const std::bad_alloc&) {
    error = cudaErrorMemoryAllocation;
  }
  if (error != cudaSuccess && error != cudaErrorNotReady) this_thread().last_error = error;
  return error;
}

cudaError_t call(const char* name, sluice::FunctionRef<void()> body) {
  return call_without_device(name, [&] {
    require(runtime().options.driver, cudaErrorInsufficientDriver);
    require(runtime().options.devices > 0, cudaErrorNoDevice);
    const cudaError_t& sticky = runtime().devices[this_thread().device].sticky;
    require(sticky == cudaSuccess, sticky);
    body();
    require(sticky == cudaSuccess, sticky);
  });
}

}  // namespace sim
