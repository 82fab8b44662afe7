#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace sluice::kernels::cuda {

// Throws Error unless `status` is success. `action` completes "the GPU failed to ...".
void check(cudaError_t status, std::string_view action);

// For destructors, which cannot throw: a failure is only logged.
void check_release(cudaError_t status) noexcept;

}  // namespace sluice::kernels::cuda
