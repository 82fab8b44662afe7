#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/streams.h"

using namespace sim;

namespace {

constexpr std::uint64_t kMaxThreads = 1024;

int shared_bytes_per_multiprocessor() { return runtime().options.card.shared_kib << 10; }

std::uint64_t max_threads(const Program& program) {
  return program.max_threads != 0 ? program.max_threads : kMaxThreads;
}

void check_limits(const Kernel::Loaded& loaded, dim3 grid, dim3 block, std::size_t shared_bytes) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  require(threads >= 1 && threads <= kMaxThreads && block.z <= 64, cudaErrorInvalidConfiguration,
          "a block must have 1 to 1024 threads, and at most 64 along z");
  require(std::min({grid.x, grid.y, grid.z}) >= 1 && grid.x <= 0x7fffffff &&
              std::max(grid.y, grid.z) <= 0xffff,
          cudaErrorInvalidConfiguration, "the grid is empty or too large");
  require(threads <= max_threads(loaded.program), cudaErrorInvalidValue,
          "more threads than the kernel's launch bounds");
  require(std::cmp_less_equal(shared_bytes, loaded.max_dynamic_shared_bytes), cudaErrorInvalidValue,
          "more shared memory than the kernel has opted in to");
}

void run(Kernel& kernel, Kernel::Loaded& loaded, Launch launch) {
  Runtime& state = runtime();
  if (state.options.injects("fault")) fail(FaultKind::kAddress, 0, "injected, in {}", kernel.name);
  state.skips_kernels |= state.options.injects("skip");
  if (state.skips_kernels) return;
  state.skews_wgmma |= state.options.injects("wgmma");

  const int cores = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 4U));
  launch.memory = &state.memory;
  launch.skews_wgmma = state.skews_wgmma;
  launch.seed = state.options.seed;
  launch.host_threads = state.options.threads != 0 ? state.options.threads : cores;
  launch.checks = state.options.checks;
  kernel.launched = true;
  state.count("kernels");
  execute(launch, loaded.counts);
}

bool asks_to_overlap(const cudaLaunchConfig_t& config) {
  bool overlaps = false;
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    require(attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization,
            cudaErrorNotSupported, "this attribute is not simulated");
    overlaps = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
  require(!overlaps || runtime().options.card.capability >= 90, cudaErrorNotSupported,
          "kernels overlap only from sm_90 on");
  return overlaps;
}

void enqueue(const cudaLaunchConfig_t& config, const void* stub, void** arguments) {
  Stream& stream = streams().find(config.stream);
  require(stream.device == this_thread().device, cudaErrorInvalidResourceHandle,
          "the stream belongs to another device");
  Kernel& kernel = registry().find(stub);
  Kernel::Loaded& loaded = kernel.load();
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  check_limits(loaded, grid, block, config.dynamicSmemBytes);
  require(!runtime().options.injects("launch"), cudaErrorLaunchOutOfResources);

  Launch launch{.name = kernel.name,
                .program = &loaded.program,
                .grid = {{grid.x, grid.y, grid.z}},
                .block = {{block.x, block.y, block.z}},
                .dynamic_shared_bytes = static_cast<std::uint32_t>(config.dynamicSmemBytes),
                .parameters = std::vector<std::byte>(loaded.program.parameter_bytes),
                .device = stream.device,
                .overlaps = asks_to_overlap(config)};
  for (const Program::Parameter& parameter : loaded.program.parameters) {
    std::memcpy(&launch.parameters[parameter.offset], out(arguments++), parameter.bytes);
  }
  streams().enqueue(stream, [&kernel, &loaded, launch] { run(kernel, loaded, launch); });
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return call(__func__, [&] { enqueue({grid, block, shared_bytes, stream}, stub, arguments); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return call(__func__, [&] { enqueue(out(config), stub, arguments); });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return call(__func__, [&] {
    Kernel::Loaded& loaded = registry().find(stub).load();
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
      require(value >= -1 && value <= 100, cudaErrorInvalidValue, "not a percentage");
      return;
    }
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported,
            "this attribute is not simulated");
    const int taken = static_cast<int>(kSharedStart + loaded.program.static_shared_bytes);
    require(value >= 0 && value <= shared_bytes_per_multiprocessor() - taken, cudaErrorInvalidValue,
            "more shared memory than the device allows a block");
    loaded.max_dynamic_shared_bytes = value;
  });
}

// Only ptxas knows how many registers a kernel needs, so they are 0 here and limit no occupancy.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return call(__func__, [&] {
    Kernel& kernel = registry().find(stub);
    const Kernel::Loaded& loaded = kernel.load();
    out(attributes) = {};
    attributes->sharedSizeBytes = loaded.program.static_shared_bytes;
    attributes->localSizeBytes = loaded.program.local_bytes;
    attributes->maxThreadsPerBlock = static_cast<int>(max_threads(loaded.program));
    attributes->maxDynamicSharedSizeBytes = loaded.max_dynamic_shared_bytes;
    attributes->ptxVersion = kernel.image->target();
    attributes->binaryVersion = runtime().options.card.capability;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub,
                                                                   int threads,
                                                                   std::size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return call(__func__, [&] {
    const Program& program = registry().find(stub).load().program;
    require(threads > 0, cudaErrorInvalidValue, "no threads");
    const Card& card = runtime().options.card;
    const std::size_t per_block = kSharedStart + program.static_shared_bytes + shared_bytes;
    out(blocks) =
        std::min({card.blocks_per_multiprocessor,
                  card.threads_per_multiprocessor / kLanes / ((threads + kLanes - 1) / kLanes),
                  static_cast<int>(shared_bytes_per_multiprocessor() / per_block)});
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub,
                                                          int threads, std::size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared_bytes,
                                                                0);
}
