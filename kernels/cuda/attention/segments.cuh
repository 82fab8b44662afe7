// The arithmetic that joins segments. A whole task and a merge both use just this, in order of
// position and starting from first_softmax(), which is why they agree bit for bit.
#pragma once

#include <cfloat>
#include <numbers>

#include "kernels/cuda/attention/kernels.h"

namespace sluice::kernels::cuda {

// Gives exactly 1 for 0 and 0 for -infinity, so masked positions change nothing.
__device__ __forceinline__ float power_of_two(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Over no positions. The maximum is finite so that a difference of two is never NaN.
__device__ __forceinline__ Softmax empty_softmax() { return {-FLT_MAX, 0}; }

// What a query's total starts as. A sink is one more position, whose value is zero.
__device__ __forceinline__ Softmax first_softmax(const AttendParams& p, const Task& task,
                                                 int kv_head, int query) {
  if (p.sinks == nullptr) return empty_softmax();
  const unsigned member = static_cast<unsigned>(task.first_query + query) % p.group;
  return {__ldg(p.sinks + kv_head * p.group + member) * std::numbers::log2e_v<float>, 1};
}

// Adds a segment's sum to a total.
struct Join {
  float total_weight;
  float segment_weight;

  __device__ __forceinline__ void operator()(float& total, float segment) const {
    total = fmaf(total, total_weight, segment * segment_weight);
  }
};

// Joins two softmaxes, and returns how to join the values that they weigh.
__device__ __forceinline__ Join join_softmax(Softmax& total, Softmax segment) {
  const float max = fmaxf(total.max, segment.max);
  const Join join{power_of_two(total.max - max), power_of_two(segment.max - max)};
  total.max = max;
  join(total.sum, segment.sum);
  return join;
}

// Turns weighted sums of values in some `unit` into means.
__device__ __forceinline__ float normalizer(Softmax total, float unit) {
  return __fdividef(1, total.sum) * unit;
}

}  // namespace sluice::kernels::cuda
