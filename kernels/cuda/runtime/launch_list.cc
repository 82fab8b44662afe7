#include "kernels/cuda/runtime/launch_list.h"

#include <array>
#include <cstring>
#include <type_traits>

#include "base/types.h"
#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {
namespace {

constexpr std::size_t kAlignment = 16;
static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= kAlignment);

// Enough for a model of a hundred layers, so that recording a step does not touch the heap.
constexpr std::size_t kUsualEntries = 1024;
constexpr std::size_t kUsualEntryBytes = 256;

}  // namespace

struct LaunchList::Entry {
  const void* kernel;
  Call call;
  dim3 blocks;
  int threads;
  int shared_bytes;
  int overlaps;
  std::size_t param_bytes;
};

LaunchList::LaunchList() {
  bytes_.reserve(kUsualEntries * kUsualEntryBytes);
  starts_.reserve(kUsualEntries);
}

void LaunchList::add_kernel(const void* kernel, const Grid& grid, std::span<const std::byte> params,
                            bool overlaps) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  if (grid.shared_bytes > 0) allow_shared_bytes(kernel, grid.shared_bytes);
  add({.kernel = kernel,
       .blocks = grid.blocks,
       .threads = grid.threads,
       .shared_bytes = grid.shared_bytes,
       .overlaps = overlaps ? 1 : 0,
       .param_bytes = params.size()},
      params);
}

void LaunchList::add_call(Call call, std::span<const std::byte> params) {
  add({.call = call, .param_bytes = params.size()}, params);
}

void LaunchList::add(const Entry& entry, std::span<const std::byte> params) {
  static_assert(std::has_unique_object_representations_v<Entry>, "lists are compared as bytes");
  static_assert(sizeof(Entry) % kAlignment == 0);
  const std::size_t start = bytes_.size();
  starts_.push_back(start);
  bytes_.resize(start + sizeof(Entry) + round_up(params.size(), kAlignment));
  std::memcpy(&bytes_[start], &entry, sizeof(Entry));
  std::memcpy(&bytes_[start + sizeof(Entry)], params.data(), params.size());
}

void LaunchList::truncate(std::size_t count) {
  if (count >= size()) return;
  bytes_.resize(starts_[count]);
  starts_.resize(count);
}

std::string_view LaunchList::bytes(std::size_t first, std::size_t last) const {
  return {bytes_.data() + starts_[first],
          bytes_.data() + (last < size() ? starts_[last] : bytes_.size())};
}

void LaunchList::enqueue(std::size_t first, std::size_t last, cudaStream_t stream) {
  for (const std::size_t start : std::span(starts_).subspan(first, last - first)) {
    Entry entry{};
    std::memcpy(&entry, &bytes_[start], sizeof(Entry));
    std::array<void*, 1> arguments{&bytes_[start + sizeof(Entry)]};
    if (entry.call != nullptr) {
      entry.call(arguments[0], stream);
      continue;
    }
    cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = entry.overlaps;
    const cudaLaunchConfig_t config{
        .gridDim = entry.blocks,
        .blockDim = dim3(entry.threads),
        .dynamicSmemBytes = static_cast<std::size_t>(entry.shared_bytes),
        .stream = stream,
        .attrs = &overlap,
        .numAttrs = 1};
    check(cudaLaunchKernelExC(&config, entry.kernel, arguments.data()), "launch a kernel");
  }
}

// The limit belongs to the kernel, not to this list, so it is only ever raised.
void LaunchList::allow_shared_bytes(const void* kernel, int bytes) {
  int& allowed = allowed_shared_bytes_[kernel];
  if (bytes <= allowed) return;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  if (bytes > attributes.maxDynamicSharedSizeBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
          "give a kernel its shared memory");
  }
  allowed = bytes;
}

}  // namespace sluice::kernels::cuda
