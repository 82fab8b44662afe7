#pragma once

#include "kernels/cuda/choose/select.cuh"

namespace sluice::kernels::cuda::choose {

// Each thread holds the summary of one chunk, which its warp reads when needed. Neighbouring chunks
// go to different warps, because likely tokens crowd at the low ids.
__device__ __forceinline__ int chunk_of_lane(int lane) { return lane * kWarpSize + warp_index(); }

// A row's tokens in order of rank, without a sort. Every filter keeps the tokens from some rank up,
// its "floor", and a chunk whose leader is below the floor is not read. All threads of the block
// must call each method together.
class Ranking {
 public:
  // `own` is empty in a thread that has no chunk.
  __device__ __forceinline__ Ranking(const float* logits, int vocab_size, Summary own, float scale)
      : logits_(logits),
        vocab_size_(vocab_size),
        own_(own),
        best_(block_max(own.leader)),
        scale_(scale) {}

  __device__ __forceinline__ int size() const { return vocab_size_; }
  __device__ __forceinline__ Rank best() const { return best_; }
  __device__ __forceinline__ Rank rank(TokenId token) const {
    return rank_of(logits_[token], token);
  }
  __device__ __forceinline__ ByMass by_mass() const { return {{logit_of(best_), scale_}}; }

  // The floor for logits that lie at most `gap` below the best.
  __device__ __forceinline__ Rank floor_within(float gap) const {
    return rank_of(fmaxf(__fadd_ru(logit_of(best_), -gap), -FLT_MAX), kLastToken);
  }

  // Raises `floor` until it keeps just enough tokens to reach `target`.
  template <class Measure>
  __device__ __forceinline__ Rank raise(Rank floor, Amount target, Measure measure) const {
    if (measure(best_) >= target) return best_;
    // Where the leaders alone reach the target is a bound that costs no reading.
    floor = select_floor(floor, best_, target, measure, [&](Rank low, auto visit) {
      if (own_.leader >= low) visit(own_.leader);
    });
    return select_floor(floor, best_, target, measure,
                        [&](Rank low, auto visit) { for_each(low, visit); });
  }

  // Calls `visit(rank)`, in some thread, for each token from `floor` up.
  template <class Visit>
  __device__ __forceinline__ void for_each(Rank floor, Visit visit) const {
    for_each_chunk(floor, [&](const Chunk& chunk, int /*lane*/) { chunk.for_each(floor, visit); });
  }

  // The mass that `floor` keeps of this thread's chunk. It is 0 unless some token's own is not.
  __device__ __forceinline__ Amount chunk_mass(Rank floor) const {
    const Weigher weigh = by_mass().weigh;
    const float leader = own_.leader >= floor ? weigh(logit_of(own_.leader)) : 0;
    float weight = leader * own_.weight;
    if (floor > kLowestRank) {
      for_each_chunk(floor, [&](const Chunk& chunk, int lane) {
        float sum = 0;
        chunk.for_each(floor, [&](Rank rank) { sum += weigh(logit_of(rank)); });
        sum = warp_sum(sum);
        if (lane == lane_index()) weight = sum;
      });
    }
    return mass_of(leader) == 0 ? 0 : mass_of(weight);
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_each_chunk(Rank floor, Visit visit) const {
    for (unsigned lanes = __ballot_sync(kAllLanes, own_.leader >= floor); lanes != 0;
         lanes &= lanes - 1) {
      const int lane = __ffs(static_cast<int>(lanes)) - 1;
      visit(Chunk(logits_, vocab_size_, chunk_of_lane(lane)), lane);
    }
  }

  const float* logits_;
  int vocab_size_;
  Summary own_;
  Rank best_;
  float scale_;
};

}  // namespace sluice::kernels::cuda::choose
