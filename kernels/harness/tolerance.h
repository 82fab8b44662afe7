#pragma once

#include <span>

#include "kernels/dtype.h"

namespace sluice::kernels::harness {

// The most that one f32 operation errs by, relative to its result.
inline constexpr double kRounding = 0x1p-24;

// The widest gap between neighbouring values of `type`, relative to them. Two results that differ
// by very little may still round to neighbours.
constexpr double step_of(DType type) {
  return type == DType::kBF16 ? 0x1p-7 : type == DType::kF16 ? 0x1p-10 : 0x1p-23;
}

// A value may err by `absolute`, plus `relative` times the largest expected value of its row.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  int cols = 1;
  double rarely = 0;  // what one row, and `rare_share` of them more, may err by on top of that
  double rare_share = 1.0 / 16;

  // The largest error as a share of what is allowed. Infinite if either side has a NaN.
  double share_used(std::span<const float> result, std::span<const float> expected) const;
};

}  // namespace sluice::kernels::harness
