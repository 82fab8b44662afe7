#include "kernels/cuda/choose/ranking.cuh"
#include "kernels/cuda/primitives/overlap.cuh"

namespace sluice::kernels::cuda::choose {
namespace {

// From 1 to `total`.
__device__ __forceinline__ Amount share_of(Amount total, double share) {
  const auto amount = static_cast<Amount>(ceil(static_cast<double>(total) * share));
  return min(max(amount, Amount{1}), total);
}

__device__ __forceinline__ Rank keep_nucleus(const Ranking& tokens, Rank floor, float top_p) {
  const Amount total = block_scan<Amount>(tokens.chunk_mass(floor)).total;
  const Amount target = share_of(total, top_p);
  // Tokens this light fit outside the nucleus all together, with half the room to spare for
  // rounding. They are usually most of the row.
  const float light =
      static_cast<float>(total - target) / (2 * kUnitMass * static_cast<float>(tokens.size()));
  const ByMass by_mass = tokens.by_mass();
  floor = max(floor, tokens.floor_within(-log2f(light) / by_mass.weigh.scale));
  return tokens.raise(floor, target, by_mass);
}

// Finds the chunk in which the cut falls, and then the token.
__device__ __forceinline__ TokenId draw(const Ranking& tokens, Rank floor, double uniform) {
  struct Cut {
    Amount rest;
    int chunk;
  };

  __shared__ Amount in_order[kDecideThreads];
  const int chunks = ceil_div(tokens.size(), kChunkTokens);
  const int own = chunk_of_lane(lane_index());
  const Amount mass = tokens.chunk_mass(floor);
  if (own < chunks) in_order[own] = mass;
  __syncthreads();
  const Scan row = block_scan<Amount>(thread_index() < chunks ? in_order[thread_index()] : 0);
  const Amount target = share_of(row.total, uniform);
  const Cut cut = block_pick(row.reaches(target), Cut{target - row.before, thread_index()});

  const TokenId token = cut.chunk * kChunkTokens + thread_index();
  const bool exists = thread_index() < kChunkTokens && token < tokens.size();
  const Rank rank = exists ? tokens.rank(token) : 0;
  const Scan chunk = block_scan<Amount>(rank >= floor ? tokens.by_mass()(rank) : 0);
  // The chunk's mass was rounded as a whole, so its tokens may add up to a little less.
  return block_pick(chunk.reaches(min(cut.rest, chunk.total)), token);
}

__device__ __forceinline__ TokenId sample(const Ranking& tokens, const Rule& rule) {
  if (rule.scale == 0) return token_of(tokens.best());
  Rank floor = tokens.floor_within(rule.min_p_gap);
  if (rule.top_k > 0) floor = tokens.raise(floor, rule.top_k, ByCount{});
  if (rule.top_p < 1) floor = keep_nucleus(tokens, floor, rule.top_p);
  return draw(tokens, floor, rule.uniform);
}

class Scorer {
 public:
  __device__ __forceinline__ explicit Scorer(const Ranking& tokens) {
    const Amount total = block_scan<Amount>(tokens.chunk_mass(kLowestRank)).total;
    log_total_ =
        static_cast<double>(logit_of(tokens.best())) + logf(static_cast<float>(total) / kUnitMass);
  }

  __device__ __forceinline__ ScoredToken operator()(Rank rank) const {
    return {token_of(rank), static_cast<float>(logit_of(rank) - log_total_)};
  }

 private:
  double log_total_;  // a float would round it to the precision of the logits
};

// Collects up to one token per thread at a time. Each finds its place by counting better ones.
__device__ __forceinline__ void list_best(const Ranking& tokens, const Scorer& score,
                                          const Rule& rule) {
  __shared__ Rank batch[kDecideThreads];
  __shared__ int collected;
  Rank ceiling = tokens.best();
  for (int listed = 0; listed < rule.top_count; listed += kDecideThreads) {
    const int count = min(rule.top_count - listed, kDecideThreads);
    const Rank floor = tokens.raise(kLowestRank, listed + count, ByCount{});
    if (thread_index() == 0) collected = 0;
    __syncthreads();
    tokens.for_each(floor, [&](Rank rank) {
      if (rank <= ceiling) batch[atomicAdd(&collected, 1)] = rank;
    });
    __syncthreads();
    if (thread_index() < count) {
      const Rank own = batch[thread_index()];
      int place = listed;
      for (int i = 0; i < count; ++i) place += batch[i] > own ? 1 : 0;
      rule.top[place] = score(own);
    }
    ceiling = floor - 1;
  }
}

__device__ __forceinline__ void report(const Rule& rule, const Choice& choice) {
  if (thread_index() != 0) return;
  *rule.out = choice;
  if (rule.keep != nullptr) *rule.keep = choice.chosen.token;
}

// Results are copied to the host whatever they hold, so none may be left unwritten.
__device__ __forceinline__ void report_not_finite(const Rule& rule) {
  for (int i = thread_index(); i < rule.top_count; i += kDecideThreads) rule.top[i] = {};
  report(rule, {.finite = false});
}

__global__ void __launch_bounds__(kDecideThreads, 1) decide_rows(const Params params) {
  take_turn();
  if (static_cast<int>(blockIdx.x) >= *params.rows) return;
  const Rule& rule = params.rules[blockIdx.x];
  const RowMemory row(params, blockIdx.x);
  const int own = chunk_of_lane(lane_index());
  const ChunkSurvey survey =
      own * kChunkTokens < params.vocab_size ? row.surveys[own] : ChunkSurvey{};
  if (__syncthreads_or(!survey.finite)) {
    report_not_finite(rule);
    return;
  }

  ScoredToken chosen{rule.given};
  if (chosen.token == kNoToken) {
    const float* logits = rule.adjusts() ? row.adjusted : row.logits;
    chosen.token = sample(Ranking(logits, params.vocab_size, survey.adjusted, rule.scale), rule);
  }
  if (rule.score) {
    const Ranking raw(row.logits, params.vocab_size, survey.raw, kLog2E);
    const Scorer score(raw);
    chosen = score(raw.rank(chosen.token));
    list_best(raw, score, rule);
  }
  report(rule, {.chosen = chosen});
}

}  // namespace

Kernel decide_kernel() { return decide_rows; }

}  // namespace sluice::kernels::cuda::choose
