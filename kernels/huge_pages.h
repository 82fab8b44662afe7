#pragma once

#include <cstddef>
#include <span>

#include "kernels/buffer.h"

namespace sluice::kernels {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Streaming through 4 KiB pages would cost a TLB miss every 64 loads. This lays buffers end to end
// on huge pages, so that those smaller than one gain too, and no memory is wasted between them.
//
// Where the process runs on several NUMA nodes, the pages alternate among them: any thread may read
// any page, so on one node they would have only that node's bandwidth.
class HugePages {
 public:
  // Addresses are set aside at least `region` bytes at a time.
  explicit HugePages(std::size_t region = 0) : region_(region) {}
  HugePages(const HugePages&) = delete;
  HugePages& operator=(const HugePages&) = delete;
  ~HugePages();

  // Zeroed. It takes up memory only as it is touched, and may outlive this object.
  Buffer allocate(std::size_t bytes);

 private:
  std::size_t region_;
  std::span<std::byte> unused_;
};

}  // namespace sluice::kernels
