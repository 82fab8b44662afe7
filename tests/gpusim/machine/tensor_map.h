// What the stand-in cuTensorMapEncodeTiled puts into a CUtensorMap, and the swizzles.
#pragma once

#include <array>
#include <cstdint>

namespace sim {

struct TensorMap {
  static constexpr int kMaxRank = 5;
  static constexpr std::uint32_t kMagic = 0x70616d74;

  bool operator==(const TensorMap&) const = default;

  std::uint64_t address;
  std::array<std::uint64_t, kMaxRank> sizes;
  std::array<std::uint64_t, kMaxRank> strides;  // in bytes; the first is the size of an element
  std::array<std::uint16_t, kMaxRank> box;
  std::uint8_t rank;
  std::uint8_t swizzle_bits;
  std::uint32_t magic;
};

// Swizzles of 32, 64 and 128 bytes permute chunks by 1, 2 and 3 bits of their 128-byte line.
constexpr std::uint32_t swizzled(std::uint32_t address, int bits) {
  return address ^ (address >> 7 & ((1 << bits) - 1)) << 4;
}

}  // namespace sim
