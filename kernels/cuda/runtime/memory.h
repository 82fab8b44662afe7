#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "kernels/buffer.h"

namespace sluice::kernels::cuda {

// Both are aligned to 256 bytes, are not cleared, and throw Error when memory runs out.
Buffer allocate_on_device(std::size_t bytes);
Buffer allocate_pinned(std::size_t bytes);

std::int64_t free_device_memory();

// For any host memory. It does not wait for earlier work on streams before it starts.
void copy_and_wait(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);

}  // namespace sluice::kernels::cuda
