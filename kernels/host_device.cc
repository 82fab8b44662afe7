#include "kernels/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/error.h"
#include "base/machine.h"

namespace sluice::kernels {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr std::size_t kHugePage = std::size_t{2} << 20;

Buffer allocate_on_heap(std::size_t bytes) {
  auto* data = static_cast<std::byte*>(::operator new(bytes, kCacheLine));
  std::memset(data, 0, bytes);
  return {data, bytes, [](std::byte* block, std::size_t) { ::operator delete(block, kCacheLine); }};
}

// Streaming weights through 4 KiB pages would cost a TLB miss every 64 loads. The mapping starts on
// a huge page but ends on a small one, so that no memory is wasted.
Buffer allocate_on_huge_pages(std::size_t bytes) {
  const std::size_t length = round_up(bytes, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)));
  void* mapping = ::mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    throw Error("out of memory: cannot map {}", format_bytes(static_cast<std::int64_t>(bytes)));
  }
  const auto address = reinterpret_cast<std::size_t>(mapping);
  const std::size_t lead = round_up(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) ::munmap(mapping, lead);
  ::munmap(data + length, kHugePage - lead);
  ::madvise(data, length, MADV_HUGEPAGE);
  return {data, bytes, [](std::byte* block, std::size_t size) { ::munmap(block, size); }};
}

}  // namespace

std::int64_t HostDevice::free_memory() const { return available_memory(); }

Profile HostDevice::profile() const {
  return {.logit_rows = 24, .largest_budget = 2048, .sequences = 256, .always_exact = true};
}

Buffer HostDevice::allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  return bytes < kHugePage ? allocate_on_heap(bytes) : allocate_on_huge_pages(bytes);
}

void HostDevice::write(void* to, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, static_cast<std::byte*>(to));
}

void HostDevice::read(const void* from, std::span<std::byte> out) {
  std::copy_n(static_cast<const std::byte*>(from), out.size(), out.begin());
}

}  // namespace sluice::kernels
