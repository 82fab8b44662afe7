#include "kernels/huge_pages.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/numa.h"
#include "base/types.h"

namespace sluice::kernels {
namespace {

void unmap(std::byte* data, std::size_t size) {
  if (size > 0) ::munmap(data, size);
}

// Only advice: a container may forbid these calls, and a policy from numactl comes first.
void spread_over_nodes(std::span<std::byte> pages) {
  static const std::uint64_t nodes = usable_numa_nodes();
  if (std::popcount(nodes) < 2) return;
  int policy = 0;
  if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0) return;
  if (policy != MPOL_DEFAULT) return;
  ::syscall(SYS_mbind, pages.data(), pages.size(), MPOL_INTERLEAVE, &nodes, 8 * sizeof nodes + 1,
            0U);
}

std::span<std::byte> map_from_huge_page(std::size_t length) {
  void* mapping = ::mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    throw Error("out of memory: cannot map {}", format_bytes(static_cast<std::int64_t>(length)));
  }
  const auto address = reinterpret_cast<std::size_t>(mapping);
  const std::size_t lead = round_up(address, kHugePage) - address;
  const std::span pages(static_cast<std::byte*>(mapping) + lead, length);
  unmap(pages.data() - lead, lead);
  unmap(pages.data() + length, kHugePage - lead);
  ::madvise(pages.data(), length, MADV_HUGEPAGE);
  spread_over_nodes(pages);
  return pages;
}

}  // namespace

HugePages::~HugePages() { unmap(unused_.data(), unused_.size()); }

// A buffer has whole small pages, so it can unmap them without regard to its neighbours.
Buffer HugePages::allocate(std::size_t bytes) {
  const std::size_t length = round_up(bytes, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)));
  if (length > unused_.size()) {
    const std::span rest = std::exchange(unused_, map_from_huge_page(std::max(length, region_)));
    unmap(rest.data(), rest.size());
  }
  return {std::exchange(unused_, unused_.subspan(length)).data(), bytes, unmap};
}

}  // namespace sluice::kernels
