#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/streams.h"

using namespace sim;

namespace {

void check_ordinal(int device) {
  require(runtime().options.driver, cudaErrorInsufficientDriver);
  require(runtime().options.devices > 0, cudaErrorNoDevice);
  require(device >= 0 && device < runtime().options.devices, cudaErrorInvalidDevice);
}

cudaDeviceProp properties_of(int device) {
  check_ordinal(device);
  const Options& options = runtime().options;
  const Card& card = options.card;
  cudaDeviceProp p{};
  fmt::format_to_n(p.name, sizeof p.name - 1, "gpusim {}", card.arch);
  p.uuid.bytes[0] = static_cast<char>(device + 1);
  p.pciBusID = device + 1;
  p.major = card.capability / 10;
  p.minor = card.capability % 10;
  p.totalGlobalMem = options.memory_bytes();
  p.totalConstMem = 64 << 10;
  p.l2CacheSize = card.l2_mib << 20;
  p.multiProcessorCount = options.multiprocessors();
  p.warpSize = kLanes;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7fffffff;
  p.maxGridSize[1] = p.maxGridSize[2] = 0xffff;
  p.maxThreadsPerMultiProcessor = card.threads_per_multiprocessor;
  p.maxBlocksPerMultiProcessor = card.blocks_per_multiprocessor;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 << 10;
  p.sharedMemPerBlock = kDefaultSharedBytes;
  p.sharedMemPerMultiprocessor = card.shared_kib << 10;
  p.reservedSharedMemPerBlock = 1 << 10;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor - p.reservedSharedMemPerBlock;
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = 1;
  return p;
}

std::size_t attribute_of(const cudaDeviceProp& p, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return p.major;
    case cudaDevAttrComputeCapabilityMinor: return p.minor;
    case cudaDevAttrMultiProcessorCount: return p.multiProcessorCount;
    case cudaDevAttrL2CacheSize: return p.l2CacheSize;
    case cudaDevAttrWarpSize: return p.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return p.maxThreadsPerBlock;
    case cudaDevAttrMaxGridDimX: return p.maxGridSize[0];
    case cudaDevAttrMaxThreadsPerMultiProcessor: return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return p.regsPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return p.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return p.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return p.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock: return p.reservedSharedMemPerBlock;
    default: throw Refusal{cudaErrorNotSupported, "this attribute is not simulated"};
  }
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) {
  return call_without_device(__func__,
                             [&] { out(version) = runtime().options.driver ? CUDART_VERSION : 0; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call_without_device(__func__, [&] { out(version) = CUDART_VERSION; });
}

// As NVIDIA's does, it leaves the count unwritten when it fails.
cudaError_t cudaGetDeviceCount(int* count) {
  return call_without_device(__func__, [&] {
    check_ordinal(0);
    out(count) = runtime().options.devices;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call_without_device(__func__, [&] {
    check_ordinal(device);
    this_thread().device = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return call_without_device(__func__, [&] {
    check_ordinal(0);
    out(device) = this_thread().device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call_without_device(__func__, [&] { out(properties) = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call_without_device(__func__, [&] {
    out(value) = static_cast<int>(attribute_of(properties_of(device), attribute));
  });
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] {
    for (const auto& [handle, stream] : streams().created.objects) {
      if (stream.device != this_thread().device) continue;
      Streams::forbid_capture(stream.capture, cudaErrorStreamCaptureUnsupported);
    }
    streams().finish_device(this_thread().device);
  });
}
