#include "kernels/cuda/choose/chunk.cuh"
#include "kernels/cuda/primitives/overlap.cuh"

namespace sluice::kernels::cuda::choose {
namespace {

constexpr int kBlocksPerSm = 4;  // left to choose, ptxas spills to fit more

// The result is finite, so that the difference of two logits is never NaN.
__device__ __forceinline__ float adjust(float logit, const Adjustment& change) {
  logit += change.bias;
  logit = logit > 0 ? logit / change.repetition : logit * change.repetition;
  return fminf(fmaxf(logit - change.penalty, -FLT_MAX), FLT_MAX);
}

// Every block looks through all adjustments for those of its tile. That spares the host a sort, and
// the list comes from L2.
__device__ __forceinline__ void adjust_tile(const Rule& rule, const RowMemory& row,
                                            int vocab_size) {
  const int first = static_cast<int>(blockIdx.x) * kTileTokens;
  const int end = min(first + kTileTokens, vocab_size);
  for (int i = static_cast<int>(threadIdx.x); i < rule.adjustment_count; i += kSurveyThreads) {
    const TokenId token = rule.adjustments[i].token;
    if (token >= first && token < end && row.adjusted[token] != -INFINITY) {
      row.adjusted[token] = adjust(row.logits[token], rule.adjustments[i]);
    }
  }
}

__global__ void __launch_bounds__(kSurveyThreads, kBlocksPerSm) survey_chunks(const Params params) {
  take_turn();
  if (static_cast<int>(blockIdx.y) >= *params.rows) return;
  const Rule rule = params.rules[blockIdx.y];
  const RowMemory row(params, blockIdx.y);
  const int index = static_cast<int>(blockIdx.x) * kTileChunks + warp_index();

  Chunk chunk(row.logits, params.vocab_size, index);
  ChunkSurvey survey;
  survey.finite = chunk.finite(params.vocab_size);
  survey.raw.leader = survey.adjusted.leader = chunk.leader();
  if (rule.score) survey.raw.weight = chunk.weight({logit_of(survey.raw.leader), kLog2E});

  if (rule.adjusts()) {
    if (rule.allowed != nullptr) chunk.allow_only(rule.allowed, params.vocab_size);
    chunk.store(row.adjusted);
    __syncthreads();
    adjust_tile(rule, row, params.vocab_size);
    __syncthreads();
    chunk = Chunk(row.adjusted, params.vocab_size, index);
    survey.adjusted.leader = chunk.leader();
  }
  if (rule.scale > 0) {
    survey.adjusted.weight = chunk.weight({logit_of(survey.adjusted.leader), rule.scale});
  }
  if (lane_index() == 0) row.surveys[index] = survey;
}

}  // namespace

Kernel survey_kernel() { return survey_chunks; }

}  // namespace sluice::kernels::cuda::choose
