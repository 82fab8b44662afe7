#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace sim {

inline constexpr int kLanes = 32;
using LaneMask = std::uint32_t;
inline constexpr LaneMask kAllLanes = 0xffffffff;

constexpr LaneMask bit(int lane) { return LaneMask{1} << lane; }

template <class T>
using Lanes = std::array<T, kLanes>;

template <class Predicate>
LaneMask lanes_where(Predicate holds) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= LaneMask{holds(lane)} << lane;
  return mask;
}

// for (const int lane : LanesOf(mask))
class LanesOf {
 public:
  explicit LanesOf(LaneMask mask) : mask_(mask) {}

  LanesOf begin() const { return *this; }
  static LanesOf end() { return LanesOf(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const LanesOf&) const = default;

 private:
  LaneMask mask_;
};

}  // namespace sim
