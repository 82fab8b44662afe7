// What nvcc's generated host code calls. The toolkit's crt/host_runtime.h declares these.
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <cstdlib>

#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/runtime.h"

using namespace sim;

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<Configuration> configurations;

std::string demangle(const char* symbol) {
  char* text = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string name = text != nullptr ? text : symbol;
  std::free(text);
  return name;
}

}  // namespace

extern "C" {

void* __cudaRegisterFatBinary(void* fat_binary) {
  const std::lock_guard lock(runtime().mutex);
  return &registry().images.emplace_back(fat_binary);
}

void __cudaRegisterFatBinaryEnd(void* /*image*/) {}
void __cudaUnregisterFatBinary(void* /*image*/) {}
char __cudaInitModule(void* /*image*/) { return 1; }

// These two have further arguments, which are of no use here.
void __cudaRegisterFunction(Image* image, const void* stub, char* /*unused*/, const char* symbol) {
  const std::lock_guard lock(runtime().mutex);
  // A template's stub is shared by all the files that instantiate it.
  Kernel*& kernel = registry().stubs[stub];
  if (kernel == nullptr) {
    kernel = &registry().kernels.emplace_back(Kernel{image, symbol, demangle(symbol)});
  }
}

void __cudaRegisterVar(Image* image, const void* on_host, char* /*unused*/, const char* symbol) {
  const std::lock_guard lock(runtime().mutex);
  registry().variables[on_host] = {image, symbol};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
