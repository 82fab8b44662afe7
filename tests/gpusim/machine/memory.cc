#include "tests/gpusim/machine/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <new>

namespace sim {

Pages::Pages(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(pages);
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

Region::Region(int device, std::uint64_t start, std::uint64_t bytes)
    : device_(device),
      start_(start),
      bytes_(bytes),
      backing_(device == kHost ? 0 : bytes),
      shadow_(2 * bytes + 8),
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      data_(device == kHost ? reinterpret_cast<std::byte*>(start) : backing_.data()),
      pending_(bytes / kChunk + 1) {
  if (device == kHost) return;
  for (auto& chunk : pending_) chunk.store(256 + kPoison, std::memory_order_relaxed);
}

void Region::settle(std::uint64_t chunk) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const int value = pending_[chunk]; value != 0) {
    std::memset(data_ + chunk * kChunk, value - 256, std::min(kChunk, bytes_ - chunk * kChunk));
    pending_[chunk] = 0;
  }
}

std::byte* Region::range(std::uint64_t address, std::uint64_t count) {
  const std::uint64_t offset = address - start_;
  for (std::uint64_t chunk = offset / kChunk; chunk * kChunk < offset + count; ++chunk) {
    if (pending_[chunk] != 0) settle(chunk);
  }
  return data_ + offset;
}

void Region::fill(std::uint64_t address, int value, std::uint64_t count) {
  for (const std::uint64_t end = address + count; address < end;) {
    const std::uint64_t offset = address - start_;
    const std::uint64_t piece = std::min(end - address, kChunk - offset % kChunk);
    if (piece == kChunk && device_ != kHost) {
      pending_[offset / kChunk] = 256 + (value & 0xff);
    } else {
      std::memset(range(address, piece), value, piece);
    }
    address += piece;
  }
}

Region& Memory::allocate(int device, std::uint64_t bytes) {
  // A wide gap catches overruns, and the address is aligned no further than CUDA promises.
  constexpr std::uint64_t kGap = std::uint64_t{1} << 30;
  const std::uint64_t start = next_ + kGap + 256;
  Region& region = regions_.try_emplace(start, device, start, bytes).first->second;
  next_ += (bytes / kGap + 2) * kGap;
  return region;
}

Region& Memory::pin(void* host, std::uint64_t bytes) {
  const auto start = reinterpret_cast<std::uint64_t>(host);
  return regions_.try_emplace(start, kHost, start, bytes).first->second;
}

void Memory::release(const Region& region) { regions_.erase(region.start()); }

Region* Memory::find_before(std::uint64_t address) {
  auto after = regions_.upper_bound(address);
  return after == regions_.begin() ? nullptr : &(--after)->second;
}

Region* Memory::find(std::uint64_t address) {
  Region* region = find_before(address);
  return region != nullptr && region->holds(address, 1) ? region : nullptr;
}

}  // namespace sim
