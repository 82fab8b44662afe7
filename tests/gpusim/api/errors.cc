#include <cuda_runtime_api.h>

#include <algorithm>
#include <utility>

#include "tests/gpusim/runtime/runtime.h"

using namespace sim;

namespace {

struct Description {
  cudaError_t error;
  const char* name;
  const char* text;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DESCRIBE(error, text) \
  Description { error, #error, text }

// The errors that the simulator returns.
constexpr std::array kDescriptions{
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DESCRIBE(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    DESCRIBE(cudaErrorInvalidSymbol, "invalid device symbol"),
    DESCRIBE(cudaErrorInsufficientDriver,
             "CUDA driver version is insufficient for CUDA runtime version"),
    DESCRIBE(cudaErrorInvalidDeviceFunction, "invalid device function"),
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorNoKernelImageForDevice,
             "no kernel image is available for execution on the device"),
    DESCRIBE(cudaErrorInvalidPtx, "a PTX JIT compilation failed"),
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DESCRIBE(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    DESCRIBE(cudaErrorNotReady, "device not ready"),
    DESCRIBE(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    DESCRIBE(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    DESCRIBE(cudaErrorAssert, "device-side assert triggered"),
    DESCRIBE(cudaErrorMisalignedAddress, "misaligned address"),
    DESCRIBE(cudaErrorLaunchFailure, "unspecified launch failure"),
    DESCRIBE(cudaErrorNotPermitted, "operation not permitted"),
    DESCRIBE(cudaErrorNotSupported, "operation not supported"),
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    DESCRIBE(cudaErrorStreamCaptureInvalidated,
             "operation failed due to a previous error during capture"),
    DESCRIBE(cudaErrorStreamCaptureMerge, "the operation would merge separate captures"),
    DESCRIBE(cudaErrorStreamCaptureUnmatched, "the capture began in another stream"),
    DESCRIBE(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    DESCRIBE(cudaErrorStreamCaptureIsolation, "dependency on uncaptured work in another stream"),
    DESCRIBE(cudaErrorStreamCaptureImplicit, "the default stream would depend on a capture"),
    DESCRIBE(cudaErrorCapturedEvent, "the event was last recorded in a capturing stream"),
    DESCRIBE(cudaErrorStreamCaptureWrongThread, "the capture began in another thread"),
};

Description describe(cudaError_t error) {
  const auto* found = std::ranges::find(kDescriptions, error, &Description::error);
  if (found != kDescriptions.end()) return *found;
  return {error, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }

cudaError_t cudaPeekAtLastError() {
  const std::lock_guard lock(runtime().mutex);
  const cudaError_t sticky = runtime().devices[this_thread().device].sticky;
  return sticky != cudaSuccess ? sticky : this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  this_thread().last_error = cudaSuccess;
  return error;
}
