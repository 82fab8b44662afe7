// Global memory. Device addresses lie outside what a process can map, so the host crashes if it
// follows one, and they are never reused, so a stale one faults.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace sim {

inline constexpr int kHost = -1;  // in place of a device's number
inline constexpr int kPoison = 0xff;

// Zeroed pages that cost nothing until they are touched.
class Pages {
 public:
  explicit Pages(std::size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t bytes_;
};

// One allocation, on a device or pinned on the host.
class Region {
 public:
  Region(int device, std::uint64_t start, std::uint64_t bytes);

  int device() const { return device_; }
  std::uint64_t start() const { return start_; }
  std::uint64_t bytes() const { return bytes_; }
  bool holds(std::uint64_t address, std::uint64_t count) const {
    return address - start_ <= bytes_ && count <= bytes_ - (address - start_);
  }

  // Where an aligned access of up to 16 bytes really is.
  std::byte* at(std::uint64_t address) {
    const std::uint64_t offset = address - start_;
    if (pending_[offset / kChunk].load(std::memory_order_acquire) != 0) settle(offset / kChunk);
    return data_ + offset;
  }
  std::byte* range(std::uint64_t address, std::uint64_t count);
  void fill(std::uint64_t address, int value, std::uint64_t count);

  // For the race check: the last write to a word, and the last launch that wrote to any.
  std::uint64_t& last_write(std::uint64_t address) const {
    return reinterpret_cast<std::uint64_t*>(shadow_.data())[(address - start_) / 4];
  }
  std::atomic<std::uint64_t> written_by_launch = 0;

 private:
  static constexpr std::uint64_t kChunk = 64 << 10;

  void settle(std::uint64_t chunk);

  int device_;
  std::uint64_t start_;
  std::uint64_t bytes_;
  Pages backing_;
  Pages shadow_;
  std::byte* data_;
  // A chunk is filled when first touched, so that a pool of 70 GB is free. Holds 0, or 256 + byte.
  std::vector<std::atomic<std::uint16_t>> pending_;
};

class Memory {
 public:
  // Both throw std::bad_alloc. New device memory is poisoned.
  Region& allocate(int device, std::uint64_t bytes);
  Region& pin(void* host, std::uint64_t bytes);
  void release(const Region& region);

  // The region in which `address` lies, or null.
  Region* find(std::uint64_t address);
  // The last region that starts at or before `address`, or null.
  Region* find_before(std::uint64_t address);

  static bool is_device_address(std::uint64_t address) { return address >= kFirstAddress; }

 private:
  static constexpr std::uint64_t kFirstAddress = std::uint64_t{1} << 52;

  std::map<std::uint64_t, Region> regions_;
  std::uint64_t next_ = kFirstAddress;
};

}  // namespace sim
