#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace sluice::kernels::harness {

// SplitMix64: the same numbers with every compiler and standard library.
class Random {
 public:
  explicit Random(std::uint32_t seed) : state_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(next() % (high - low + 1)); }
  bool chance() { return between(0, 1) == 1; }
  int one_of(std::initializer_list<int> values) {
    return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
  }
  float within(float bound) { return (static_cast<float>(next() >> 8) * 0x1p-23F - 1) * bound; }

  std::vector<float> values(std::size_t count, float bound) {
    std::vector<float> values(count);
    for (float& value : values) value = within(bound);
    return values;
  }

 private:
  std::uint32_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<std::uint32_t>(bits >> 32);
  }

  std::uint64_t state_;
};

}  // namespace sluice::kernels::harness
