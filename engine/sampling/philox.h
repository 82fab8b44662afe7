#pragma once

#include <array>
#include <cstdint>

namespace sluice::engine {

// Philox4x32-10 (Salmon et al., 2011): random bits as a pure function of a key and a counter.
constexpr std::array<std::uint32_t, 4> philox(std::uint64_t key,
                                              std::array<std::uint32_t, 4> counter) {
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key_low,
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key_high,
               static_cast<std::uint32_t>(first)};
    key_low += 0x9e3779b9;
    key_high += 0xbb67ae85;
  }
  return counter;
}

// The number in [0, 1) that picks the token at one position of one choice.
constexpr double uniform(std::uint64_t seed, std::uint32_t choice, std::uint32_t position) {
  const auto bits = philox(seed, {position, choice, 0, 0});
  return static_cast<double>(std::uint64_t{bits[0]} << 21 | bits[1] >> 11) * 0x1p-53;
}

}  // namespace sluice::engine
