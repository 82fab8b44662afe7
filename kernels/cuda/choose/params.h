// What the host and the two kernels of a Choose agree on.
//
// A row is cut into chunks. survey_chunks reads all logits once, a warp to a chunk, and notes each
// chunk's best token and total weight. decide_rows then takes a block to a row and a thread to a
// chunk, and reads again only the chunks that those notes cannot rule out.
#pragma once

#include <cstdint>

#include "kernels/ops.h"

namespace sluice::kernels::cuda::choose {

inline constexpr int kChunkTokens = 512;
inline constexpr int kSurveyThreads = 256;
inline constexpr int kTileChunks = kSurveyThreads / 32;  // a block's share of the survey
inline constexpr int kTileTokens = kTileChunks * kChunkTokens;
inline constexpr int kDecideThreads = 1024;
inline constexpr int kTokenBits = 19;
inline constexpr int kMaxVocabSize = 1 << kTokenBits;
static_assert(kMaxVocabSize == kDecideThreads * kChunkTokens, "each chunk needs its own thread");

inline constexpr float kLog2E = 1.44269504F;
inline constexpr TokenId kNoToken = -1;

// A logit and its token in one integer. The better token has the greater rank, and no two are
// equal.
using Rank = std::uint64_t;

struct Summary {
  Rank leader = 0;
  float weight = 0;  // of the whole chunk, if the leader weighs 1
};

struct alignas(16) ChunkSurvey {
  Summary raw;  // weighed only for a rule that scores
  Summary adjusted;
  bool finite = true;
};

// A ChoiceRule, ready for the device. A token weighs exp2((logit - best logit) * scale).
struct alignas(16) Rule {
  const std::uint32_t* allowed = nullptr;
  const Adjustment* adjustments = nullptr;
  ScoredToken* top = nullptr;
  Choice* out = nullptr;
  TokenId* keep = nullptr;
  double uniform = 0;
  int adjustment_count = 0;
  int top_count = 0;
  TokenId given = kNoToken;
  float scale = 0;      // 0 takes the best
  float min_p_gap = 0;  // how far below the best a logit may lie
  int top_k = 0;
  float top_p = 1;
  bool score = false;

  constexpr bool adjusts() const { return adjustment_count > 0 || allowed != nullptr; }
};

// The scratch memory of one row: its adjusted logits, then its surveys, both in whole tiles.
constexpr int row_scratch_bytes(int tiles) {
  return tiles * static_cast<int>(kTileTokens * sizeof(float) + kTileChunks * sizeof(ChunkSurvey));
}

struct Params {
  const float* logits = nullptr;
  const Rule* rules = nullptr;
  const int* rows = nullptr;
  std::byte* scratch = nullptr;
  int vocab_size = 0;
  int tiles = 0;
};

using Kernel = void (*)(Params);

Kernel survey_kernel();  // tiles x rows blocks of kSurveyThreads
Kernel decide_kernel();  // rows blocks of kDecideThreads

}  // namespace sluice::kernels::cuda::choose
