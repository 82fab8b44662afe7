// Radix selection by count or by weight: where the best tokens first add up to a target.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/choose/block.cuh"
#include "kernels/cuda/choose/chunk.cuh"

namespace sluice::kernels::cuda::choose {

// The best token's weight in fixed point. Truncation costs a row less than 2^-21 of its total.
inline constexpr float kUnitMass = 0x1p40F;

__device__ __forceinline__ Amount mass_of(float weight) {
  return static_cast<Amount>(weight * kUnitMass);
}

// The two measures of a token.
struct ByCount {
  __device__ __forceinline__ Amount operator()(Rank /*rank*/) const { return 1; }
};

struct ByMass {
  Weigher weigh;

  __device__ __forceinline__ Amount operator()(Rank rank) const {
    return mass_of(weigh(logit_of(rank)));
  }
};

// A bin for each thread.
struct Histogram {
  static constexpr int kBits = 10;
  static_assert(1 << kBits == kDecideThreads);

  unsigned count[kDecideThreads];
  // In halves, because shared memory has no 64-bit atomic addition but a compare-and-swap loop.
  unsigned mass_low[kDecideThreads];
  unsigned mass_high[kDecideThreads];

  __device__ __forceinline__ void clear(int bin) {
    count[bin] = mass_low[bin] = mass_high[bin] = 0;
  }

  __device__ __forceinline__ void add_mass(int bin, Amount mass) {
    const auto low = static_cast<unsigned>(mass);
    const bool carry = atomicAdd(&mass_low[bin], low) + low < low;
    const unsigned high = static_cast<unsigned>(mass >> 32) + (carry ? 1 : 0);
    if (high != 0) atomicAdd(&mass_high[bin], high);
  }

  __device__ __forceinline__ Amount mass(int bin) const {
    return Amount{mass_high[bin]} << 32 | mass_low[bin];
  }
};

// One for all instantiations of select_floor().
__device__ __forceinline__ Histogram& shared_histogram() {
  __shared__ Histogram histogram;
  return histogram;
}

// Returns a floor that lets through the fewest of the best candidates whose measures reach
// `target`, or `low` if all together fall short. `target` is at least 1, and no candidate is above
// `high`. `for_each(floor, visit)` must visit each candidate from `floor` up, in any one thread.
//
// A round spreads [low, high] over the bins and goes on with the bin that reaches the target. Bins
// soon hold one candidate each: two or three rounds are usual, and ties take at most six.
template <class Measure, class ForEach>
__device__ __forceinline__ Rank select_floor(Rank low, Rank high, Amount target, Measure measure,
                                             ForEach for_each) {
  constexpr bool kByMass = std::is_same_v<Measure, ByMass>;
  struct Found {
    Amount target;  // what remains of it
    int bin;
    bool whole;  // all of the bin is needed
  };

  Histogram& histogram = shared_histogram();
  const int own = thread_index();
  while (true) {
    const int shift = max(64 - __clzll(static_cast<long long>(high - low)) - Histogram::kBits, 0);
    histogram.clear(own);
    __syncthreads();
    for_each(low, [&](Rank rank) {
      if (rank > high) return;
      const auto bin = static_cast<int>((high - rank) >> shift);
      atomicAdd(&histogram.count[bin], 1);
      if constexpr (kByMass) histogram.add_mass(bin, measure(rank));
    });
    __syncthreads();

    const unsigned count = histogram.count[own];
    const Scan scan = block_scan<Amount>(kByMass ? histogram.mass(own) : count);
    if (scan.total < target) return low;
    const Amount rest = target - scan.before;
    const Found found =
        block_pick(scan.reaches(target), Found{rest, own, count == 1 || rest == scan.own});

    high -= static_cast<Rank>(found.bin) << shift;
    low = high - min(high - low, (Rank{1} << shift) - 1);
    if (found.whole) return low;
    target = found.target;
  }
}

}  // namespace sluice::kernels::cuda::choose
