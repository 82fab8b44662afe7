#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace sluice::kernels::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;  // dynamic; the opt-in above 48 KiB is taken care of
};

// Work for a stream, written down. Two lists with the same bytes do the same thing.
class LaunchList {
 public:
  // Enqueues a library's kernels, and throws Error if it cannot. `params` is aligned to 16 bytes.
  using Call = void (*)(const void* params, cudaStream_t stream);

  LaunchList();

  void add_kernel(const void* kernel, const Grid& grid, std::span<const std::byte> params,
                  bool overlaps);
  void add_call(Call call, std::span<const std::byte> params);
  void truncate(std::size_t count);

  std::size_t size() const { return starts_.size(); }

  // Both are of the entries from `first` up to `last`.
  std::string_view bytes(std::size_t first, std::size_t last) const;
  void enqueue(std::size_t first, std::size_t last, cudaStream_t stream);

 private:
  struct Entry;

  void add(const Entry& entry, std::span<const std::byte> params);
  void allow_shared_bytes(const void* kernel, int bytes);

  std::vector<char> bytes_;  // each Entry, followed by its parameters
  std::vector<std::size_t> starts_;
  std::unordered_map<const void*, int> allowed_shared_bytes_;
};

}  // namespace sluice::kernels::cuda
