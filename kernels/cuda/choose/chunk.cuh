// Ranks, weights, and a chunk of logits in the registers of a warp.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/choose/params.h"
#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda::choose {

inline constexpr TokenId kLastToken = kMaxVocabSize - 1;
inline constexpr std::uint32_t kSignBit = 0x80000000U;
// No finite logit ranks lower.
inline constexpr Rank kLowestRank = Rank{kSignBit - 0x7f7fffffU} << kTokenBits;

// Both zeros get the same key, so they tie as they do in a comparison of floats.
__device__ __forceinline__ Rank rank_of(float logit, TokenId token) {
  const std::uint32_t bits = __float_as_uint(logit);
  const std::uint32_t key = bits < kSignBit ? bits + kSignBit : 0 - bits;
  return Rank{key} << kTokenBits | static_cast<std::uint32_t>(kLastToken - token);
}

__device__ __forceinline__ float logit_of(Rank rank) {
  const auto key = static_cast<std::uint32_t>(rank >> kTokenBits);
  return __uint_as_float(key >= kSignBit ? key - kSignBit : 0 - key);
}

__device__ __forceinline__ TokenId token_of(Rank rank) {
  return kLastToken - static_cast<TokenId>(rank & kLastToken);
}

// The odds of a token against the best one.
struct Weigher {
  float best;
  float scale;

  __device__ __forceinline__ float operator()(float logit) const {
    float weight = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"((logit - best) * scale));
    return weight;
  }
};

// Where one row's data lie.
struct RowMemory {
  const float* logits;
  float* adjusted;  // written only if the rule adjusts
  ChunkSurvey* surveys;

  __device__ __forceinline__ RowMemory(const Params& params, std::int64_t row)
      : logits(params.logits + row * params.vocab_size),
        adjusted(reinterpret_cast<float*>(params.scratch + row * row_scratch_bytes(params.tiles))),
        surveys(reinterpret_cast<ChunkSurvey*>(adjusted + params.tiles * kTileTokens)) {}
};

// Lanes take turns to hold four tokens. Tokens beyond the vocabulary are -infinity. The layout is
// the same however the row is aligned, and therefore so is the order of every sum.
class Chunk {
 public:
  // All lanes of a warp must call each method together.
  __device__ __forceinline__ Chunk(const float* row, int vocab_size, int index)
      : first_(index * kChunkTokens + lane_index() * 4) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(row) % sizeof(float4) == 0;
    if (aligned && (index + 1) * kChunkTokens <= vocab_size) {
#pragma unroll
      for (int i = 0; i < kPerLane; i += 4) {
        const float4 four = *reinterpret_cast<const float4*>(row + token(i));
        logits_[i] = four.x;
        logits_[i + 1] = four.y;
        logits_[i + 2] = four.z;
        logits_[i + 3] = four.w;
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        logits_[i] = token(i) < vocab_size ? row[token(i)] : -INFINITY;
      }
    }
  }

  // `row` is aligned, and has room for the whole chunk.
  __device__ __forceinline__ void store(float* row) const {
#pragma unroll
    for (int i = 0; i < kPerLane; i += 4) {
      *reinterpret_cast<float4*>(row + token(i)) = {logits_[i], logits_[i + 1], logits_[i + 2],
                                                    logits_[i + 3]};
    }
  }

  // Makes the other tokens like those beyond the vocabulary.
  __device__ __forceinline__ void allow_only(const std::uint32_t* allowed, int vocab_size) {
#pragma unroll
    for (int i = 0; i < kPerLane; i += 4) {
      const std::uint32_t bits =
          token(i) < vocab_size ? allowed[token(i) / 32] >> token(i) % 32 : 0;
#pragma unroll
      for (int j = 0; j < 4; ++j)
        logits_[i + j] = (bits >> j & 1) != 0 ? logits_[i + j] : -INFINITY;
    }
  }

  __device__ __forceinline__ bool finite(int vocab_size) const {
    bool finite = true;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      finite &= fabsf(logits_[i]) <= FLT_MAX || token(i) >= vocab_size;
    }
    return __all_sync(kAllLanes, finite);
  }

  __device__ __forceinline__ Rank leader() const {
    float best = logits_[0];
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) best = fmaxf(best, logits_[i]);
    best = warp_max(best);
    TokenId first = kLastToken;
#pragma unroll
    for (int i = kPerLane - 1; i >= 0; --i) first = logits_[i] == best ? token(i) : first;
    return rank_of(best, warp_reduce(first, [](TokenId a, TokenId b) { return min(a, b); }));
  }

  __device__ __forceinline__ float weight(Weigher weigh) const {
    float sum = 0;
#pragma unroll
    for (const float logit : logits_) sum += weigh(logit);
    return warp_sum(sum);
  }

  // Calls `visit(rank)` for this lane's tokens from `floor` up, which is kLowestRank or higher.
  template <class Visit>
  __device__ __forceinline__ void for_each(Rank floor, Visit visit) const {
    const float least = logit_of(floor);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (logits_[i] < least) continue;  // most tokens, for one instruction each
      const Rank rank = rank_of(logits_[i], token(i));
      if (rank >= floor) visit(rank);
    }
  }

 private:
  static constexpr int kPerLane = kChunkTokens / kWarpSize;

  __device__ __forceinline__ TokenId token(int i) const {
    return first_ + i / 4 * 4 * kWarpSize + i % 4;
  }

  TokenId first_;
  float logits_[kPerLane];
};

}  // namespace sluice::kernels::cuda::choose
