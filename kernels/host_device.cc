#include "kernels/host_device.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/machine.h"
#include "kernels/huge_pages.h"

namespace sluice::kernels {
namespace {

constexpr std::align_val_t kCacheLine{64};

Buffer allocate_on_heap(std::size_t bytes) {
  auto* data = static_cast<std::byte*>(::operator new(bytes, kCacheLine));
  std::memset(data, 0, bytes);
  return {data, bytes, [](std::byte* block, std::size_t) { ::operator delete(block, kCacheLine); }};
}

}  // namespace

std::int64_t HostDevice::free_memory() const { return available_memory(); }

Profile HostDevice::profile() const {
  return {.logit_rows = 24, .largest_budget = 2048, .sequences = 256, .always_exact = true};
}

Buffer HostDevice::allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  return bytes < kHugePage ? allocate_on_heap(bytes) : HugePages().allocate(bytes);
}

void HostDevice::write(void* to, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, static_cast<std::byte*>(to));
}

void HostDevice::read(const void* from, std::span<std::byte> out) {
  std::copy_n(static_cast<const std::byte*>(from), out.size(), out.begin());
}

}  // namespace sluice::kernels
