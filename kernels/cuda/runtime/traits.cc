#include "kernels/cuda/runtime/traits.h"

#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {

Traits read_traits() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "name itself");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "describe itself");
  return {
      .name = properties.name,
      .architecture = 10 * properties.major + properties.minor,
      .multiprocessors = properties.multiProcessorCount,
      .shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
      .shared_bytes_per_multiprocessor = static_cast<int>(properties.sharedMemPerMultiprocessor),
      .l2_bytes = properties.l2CacheSize,
      .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
  };
}

}  // namespace sluice::kernels::cuda
