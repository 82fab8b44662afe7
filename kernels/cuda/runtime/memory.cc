#include "kernels/cuda/runtime/memory.h"

#include "base/error.h"
#include "base/machine.h"
#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {
namespace {

template <cudaError_t (*kAllocate)(void**, std::size_t), cudaError_t (*kFree)(void*)>
Buffer allocate(std::size_t bytes, std::string_view kind) {
  if (bytes == 0) return {};
  void* data = nullptr;
  const cudaError_t status = kAllocate(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw Error("out of {} memory: cannot allocate {}", kind,
                format_bytes(static_cast<std::int64_t>(bytes)));
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(data), bytes,
          [](std::byte* block, std::size_t) { check_release(kFree(block)); }};
}

}  // namespace

Buffer allocate_on_device(std::size_t bytes) {
  return allocate<cudaMalloc, cudaFree>(bytes, "GPU");
}

Buffer allocate_pinned(std::size_t bytes) {
  return allocate<cudaMallocHost, cudaFreeHost>(bytes, "pinned host");
}

std::int64_t free_device_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its free memory");
  return static_cast<std::int64_t>(free);
}

void copy_and_wait(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  check(cudaMemcpy(to, from, bytes, kind), "copy memory");
  // A copy from pageable memory may return before it lands, and our streams would not wait for it.
  check(cudaDeviceSynchronize(), "copy memory");
}

}  // namespace sluice::kernels::cuda
