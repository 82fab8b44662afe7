#include "kernels/cuda/runtime/status.h"

#include <atomic>

#include "base/error.h"
#include "base/log.h"

namespace sluice::kernels::cuda {
namespace {

// After a fault every call fails alike, and each of a model's buffers would repeat the message.
std::atomic<cudaError_t> last_reported = cudaSuccess;

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  last_reported = status;
  throw Error("the GPU failed to {}: {} ({})", action, cudaGetErrorString(status),
              cudaGetErrorName(status));
}

void check_release(cudaError_t status) noexcept {
  if (status == cudaSuccess || last_reported.exchange(status) == status) return;
  log::warning("the GPU failed to release a resource: {}", cudaGetErrorString(status));
}

}  // namespace sluice::kernels::cuda
