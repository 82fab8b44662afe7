// Paged flash attention: a block runs one task for one KV head.
#include "kernels/cuda/attention/runner.cuh"
#include "kernels/cuda/primitives/overlap.cuh"

namespace sluice::kernels::cuda {
namespace {

// Shared memory is two stages, each a buffer of keys and one of values, then the board of scores
// and the lot for parked totals. Three buffers fill while the fourth is read. Queries come in
// through the second stage before the pipeline needs it, and results leave through the first.
template <DType kType, class S>
class MmaRunner : TaskRunner<kType, S> {
  using Base = TaskRunner<kType, S>;
  using Base::has_queries_;
  using Base::tile_;
  using Base::warp_;
  using Warp = typename Base::Warp;
  using Sums = typename Base::Sums;
  static constexpr int kStageBytes = 2 * S::kBufferBytes;

 public:
  __device__ MmaRunner(const AttendParams& p, const Task& task, int head, std::byte* shared)
      : Base(p, task, head), shared_(shared), reader_(p, task, head, tile_) {}

  // The reader starts no copy beyond the task's end.
  __device__ void run() {
    start_pipeline();
    Base::sum_task(lot(), shared_, [&](int end) { return sum_segment(end); });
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
    Base::copy_queries(keys(1));
    reader_.copy_keys(keys(0));
    reader_.copy_values(values(0));
    wait_for_copies<2>();
    __syncthreads();
    warp_.load_queries(keys(1));
    __syncthreads();
    reader_.copy_keys(keys(1));
  }

  __device__ Sums sum_segment(int end) {
    Sums segment;
#pragma unroll 1
    do {
      add_tile(segment);
      tile_ += S::kTokens;
      stage_ ^= 1;
    } while (tile_ < end);
    return segment;
  }

  // Each barrier both publishes the buffer about to be read and frees the one read before it. A
  // warp without queries only copies.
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
    Base::scale_and_mask(scores);
    Warp::accumulate(segment, scores, values(stage_));
  }

  std::byte* shared_;
  int stage_ = 0;
  CacheReader<S> reader_;
};

// `kType` is that of the operands.
template <DType kType, class S>
__global__ void __launch_bounds__(S::kThreads, S::kResident)
    attention_attend(const AttendParams p) {
  extern __shared__ __align__(128) uint4 shared[];
  take_turn();
  const Task task = load_task(p.tasks + blockIdx.x / p.heads.kv);
  if (task.queries == 0) return;
  MmaRunner<kType, S>(p, task, static_cast<int>(blockIdx.x % p.heads.kv),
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
