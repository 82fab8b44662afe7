// Paged flash attention: a block runs one task for one KV head.
//
// A query gets the same bits in every tiling and task. Tiles and segments start at fixed positions,
// the same instructions sum each in the same order, and whatever a query cannot see adds exactly 0.
#include "kernels/cuda/attention/band.cuh"
#include "kernels/cuda/attention/task.cuh"

namespace sluice::kernels::cuda {
namespace {

// Shared memory is two stages, each a buffer of keys and one of values, then the board of scores
// and the lot for parked totals. Three buffers fill while the fourth is read. Queries come in
// through the second stage before the pipeline needs it, and results leave through the first.
template <DType kType, class S>
class TaskRunner {
  using Warp = Band<kType, S>;
  using Sums = typename Warp::Sums;
  static constexpr int kStageBytes = 2 * S::kBufferBytes;

 public:
  __device__ TaskRunner(const AttendParams& p, const Task& task, int head, std::byte* shared)
      : p_(p),
        task_(task),
        head_(head),
        shared_(shared),
        scale_(p.scale * cache_unit(p.cache, S::kCache, head)),
        tile_(task.begin & -S::kTokens),
        reader_(p, task, head, tile_),
        // The vote tells the compiler that the warp does not diverge on this.
        has_queries_(S::kQueries == Tiling::kBandQueries ||
                     __any_sync(kAllLanes, Warp::first_query() < task.queries)),
        last_position_(query_position(p, task, task.queries - 1)),
        positions_{query_position(p, task, Warp::query(0)),
                   query_position(p, task, Warp::query(1))} {}

  __device__ void run() {
    start_pipeline();
    const bool is_whole = task_.first_partial == Task::kWhole;
    Sums total{.softmax = {first_softmax(p_, task_, head_, Warp::query(0)),
                           first_softmax(p_, task_, head_, Warp::query(1))}};
    Warp::park(total, lot());
    for (int index = 0; tile_ < task_.end; ++index) {
      const Sums segment = sum_segment();
      if (is_whole) {
        Warp::unpark(total, lot());
        Warp::add_segment(total, segment);
        Warp::park(total, lot());
      } else {
        Warp::store_partials(segment, p_.partials,
                             Partials::record(task_, index, head_, p_.heads.kv), task_.queries,
                             p_.heads.size);
      }
    }
    if (!is_whole) return;
    Warp::unpark(total, lot());
    store_results(total);
  }

 private:
  __device__ std::uint32_t keys(int stage) const {
    return shared_address(shared_) + stage * kStageBytes;
  }
  __device__ std::uint32_t values(int stage) const { return keys(stage) + S::kBufferBytes; }
  __device__ float4* board() const { return reinterpret_cast<float4*>(shared_ + 2 * kStageBytes); }
  __device__ float4* lot() const {
    return reinterpret_cast<float4*>(shared_ + 2 * kStageBytes + S::kScoreBytes);
  }

  __device__ void start_pipeline() {
    const int row_heads = p_.heads.query + 2 * p_.heads.kv;
    for_each_query_chunk<S>(S::kQueries, [&](int query, int element, std::uint32_t offset) {
      copy_async_or_zero(keys(1) + offset,
                         p_.qkv + query_offset(p_, task_, head_, query, row_heads) + element,
                         query < task_.queries && element < p_.heads.size);
    });
    commit_copies();
    reader_.copy_keys(keys(0));
    reader_.copy_values(values(0));
    wait_for_copies<2>();
    __syncthreads();
    warp_.load_queries(keys(1));
    __syncthreads();
    reader_.copy_keys(keys(1));
  }

  __device__ Sums sum_segment() {
    const int end = min(task_.end, (tile_ | (p_.segment_tokens - 1)) + 1);
    Sums segment;
#pragma unroll 1
    do {
      add_tile(segment);
      tile_ += S::kTokens;
      stage_ ^= 1;
    } while (tile_ < end);
    Warp::close(segment);
    return segment;
  }

  // Each barrier both publishes the buffer about to be read and frees the one read before it.
  __device__ void add_tile(Sums& segment) {
    wait_for_copies<2>();
    __syncthreads();
    reader_.copy_values(values(stage_ ^ 1));
    typename Warp::OwnScores own;
    if (has_queries_) {
      own = warp_.score(keys(stage_));
      Warp::post(own, board());
    }

    wait_for_copies<2>();
    __syncthreads();
    reader_.copy_keys(keys(stage_));
    if (!has_queries_) return;
    typename Warp::Scores scores = Warp::collect(own, board());
    Warp::scale(scores, scale_);
    if (tile_ + S::kTokens - 1 > task_.position || last_position_ - tile_ >= p_.window) {
      Warp::mask(scores, {positions_[0] - tile_, positions_[1] - tile_}, p_.window);
    }
    Warp::accumulate(segment, scores, values(stage_));
  }

  // No copy is under way: the reader starts none beyond the task's end.
  __device__ void store_results(const Sums& total) const {
    __syncthreads();
    if (has_queries_) {
      Warp::store_means(total, cache_unit(p_.cache, S::kCache, p_.heads.kv + head_),
                        S::kIsE4M3 ? p_.out_type : kType, shared_);
    }
    __syncthreads();
    for_each_query_chunk<S>(task_.queries, [&](int query, int element, std::uint32_t offset) {
      if (element >= p_.heads.size) return;
      std::uint16_t* out = p_.out + query_offset(p_, task_, head_, query, p_.heads.query) + element;
      *reinterpret_cast<uint4*>(out) = *reinterpret_cast<const uint4*>(shared_ + offset);
    });
  }

  const AttendParams& p_;
  const Task& task_;
  int head_;
  std::byte* shared_;
  float scale_;  // of the scores
  int tile_;     // its first position
  int stage_ = 0;
  CacheReader<S> reader_;
  bool has_queries_;  // if not, the warp only copies
  int last_position_;
  int positions_[2];  // of this lane's queries
  Warp warp_;
};

// `kType` is that of the operands.
template <DType kType, class S>
__global__ void __launch_bounds__(S::kThreads, S::kResident)
    attention_attend(const AttendParams p) {
  extern __shared__ __align__(128) uint4 shared[];
  const Task task = load_task(p.tasks + blockIdx.x / p.heads.kv);
  if (task.queries == 0) return;
  TaskRunner<kType, S>(p, task, static_cast<int>(blockIdx.x % p.heads.kv),
                       reinterpret_cast<std::byte*>(shared))
      .run();
}

template <DType kType, KvType kCache, bool kTall>
AttendKernel kernel_of_width(int width) {
  switch (width) {
    case 64: return attention_attend<kType, Shape<64, kTall, kCache>>;
    case 128: return attention_attend<kType, Shape<128, kTall, kCache>>;
    default: return attention_attend<kType, Shape<256, kTall, kCache>>;
  }
}

template <DType kType, KvType kCache = KvType::kNarrow>
AttendKernel kernel_of(Tiling tiling) {
  return tiling.tall ? kernel_of_width<kType, kCache, true>(tiling.width)
                     : kernel_of_width<kType, kCache, false>(tiling.width);
}

}  // namespace

AttendKernel attend_kernel(DType type, KvType cache, Tiling tiling) {
  if (cache == KvType::kFp8) return kernel_of<DType::kF16, KvType::kFp8>(tiling);
  return type == DType::kBF16 ? kernel_of<DType::kBF16>(tiling) : kernel_of<DType::kF16>(tiling);
}

}  // namespace sluice::kernels::cuda
