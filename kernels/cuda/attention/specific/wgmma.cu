// Prefill attention on sm_90a. Two warpgroups take 64 queries each, and a third feeds them tiles of
// keys and values. After FlashAttention-3, a tile's softmax runs while the tensor cores weigh the
// values of the tile before it. Each sum still sees the operations of attend.cu, in their order.
#include "kernels/cuda/attention/runner.cuh"
#include "kernels/cuda/primitives/hopper.cuh"
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/primitives/wgmma.cuh"

namespace sluice::kernels::cuda {
namespace {

constexpr int kStages = 4;
constexpr int kPaneBytes = WgmmaAttendParams::kPaneBytes;
constexpr int kBlockThreads = 3 * kWarpgroupThreads;

using TileRing = PhaseRing<kStages>;

template <class S>
struct Shared {
  static constexpr int kPanes = 2 * S::kWidth / kPaneBytes;
  static_assert(S::kThreads == 2 * kWarpgroupThreads && S::kSlices == 1);
  static_assert(S::kTokens == kWarpgroupWarps * kBlockTokens, "a loading warp has one page");

  // A head is cut into panes, since no line may be longer.
  struct Tile {
    std::byte lines[kPanes][S::kTokens][kPaneBytes];
  };

  Tile keys[kStages];
  Tile values[kStages];
  std::byte queries[S::kQueries * 2 * S::kWidth];  // and later the results
  float4 lot[S::kParked * S::kThreads + 1];        // never empty
  TileRing key_ring;
  TileRing value_ring;
};

// Each warp streams one page of every tile. TMA takes it if it lies wholly within the task. Others
// need zeros in some of their rows, as CacheReader explains, and are copied by the lanes.
template <class S>
class PageLoader {
  using Tile = typename Shared<S>::Tile;

 public:
  __device__ PageLoader(const WgmmaAttendParams& params, const Task& task, int head)
      : map_(params.cache), p_(params.attend), task_(task), head_(head) {}

  __device__ void run(Shared<S>& shared) const {
    TileRing::Writer keys(shared.key_ring);
    TileRing::Writer values(shared.value_ring);
#pragma unroll 1
    for (int tile = task_.begin & -S::kTokens; tile < task_.end; tile += S::kTokens) {
      const int start = tile + first_line();
      const int block = block_at(task_, start);
      copy(keys.claim(), shared.keys, {start, block, 2 * head_});
      copy(values.claim(), shared.values, {start, block, 2 * head_ + 1});
    }
    values.drain();
  }

 private:
  struct Page {
    int start;  // its first position
    int block;
    int index;  // within that
  };

  static __device__ int first_line() { return warp_index() % kWarpgroupWarps * kBlockTokens; }

  __device__ void copy(const TileRing::Slot& slot, Tile* tiles, const Page& page) const {
    Tile& tile = tiles[slot.stage];
    if (page.start < task_.begin || page.start + kBlockTokens > task_.end) {
      copy_rows(tile, page);
    } else if (lane_index() == 0) {
      slot.filled.expect(kBlockTokens * 2 * S::kWidth);
#pragma unroll
      for (int pane = 0; pane < Shared<S>::kPanes; ++pane) {
        copy_box(tile.lines[pane][first_line()], map_,
                 {pane * kPaneBytes, page.index * kBlockTokens, page.block}, slot.filled);
      }
    }
    slot.filled.arrive_after_copies();
  }

  __device__ void copy_rows(Tile& tile, const Page& page) const {
    constexpr int kPaneChunks = kPaneBytes / kChunkBytes;
    const int chunk = lane_index() % S::kChunks;
    const int size = page_row_bytes(p_.heads, S::kCache);
    const std::byte* from = p_.cache.data + page.block * p_.cache.stride +
                            (page.index * kBlockTokens * size + chunk * kChunkBytes);
    const std::uint32_t to = shared_address(tile.lines[chunk / kPaneChunks][first_line()]);
#pragma unroll 1
    for (int row = lane_index() / S::kChunks; row < kBlockTokens; row += kWarpSize / S::kChunks) {
      const int position = page.start + row;
      copy_async_or_zero(
          to + box_offset<kPaneBytes>(row, chunk % kPaneChunks), from + row * size,
          position >= task_.begin && position < task_.end && chunk * kChunkBytes < size);
    }
  }

  const TensorMap& map_;
  const AttendParams& p_;
  const Task& task_;
  int head_;
};

template <DType kType, class S>
class WgmmaRunner : TaskRunner<kType, S> {
  using Base = TaskRunner<kType, S>;
  using Base::tile_;
  using Base::warp_;
  using Warp = typename Base::Warp;
  using Sums = typename Base::Sums;
  using Scores = typename Warp::Scores;
  using Weights = std::uint32_t[S::kTokens / 16][4];
  static constexpr int kPaneStride = S::kTokens * kPaneBytes;

 public:
  __device__ WgmmaRunner(const AttendParams& p, const Task& task, int head, Shared<S>& shared)
      : Base(p, task, head), shared_(shared), keys_(shared.key_ring), values_(shared.value_ring) {}

  __device__ void run() {
    Base::copy_queries(shared_address(shared_.queries));
    wait_for_copies<0>();
    meet<S::kThreads>();
    warp_.load_queries(shared_address(shared_.queries));
    Base::sum_task(shared_.lot, shared_.queries, [&](int end) { return sum_segment(end); });
  }

 private:
  __device__ Sums sum_segment(int end) {
    Sums segment;
    Scores scores;
    Weights weights;
    start_scores(scores);
    wait_for_products<0>();
    take_scores(segment, scores);  // there are no sums yet to shrink
    narrow(scores, weights);
#pragma unroll 1
    while (tile_ < end) {
      start_scores(scores);
      start_values(segment, weights);
      wait_for_products<1>();
      const typename Warp::Decay decay = take_scores(segment, scores);
      finish_values(segment);
      Warp::shrink(segment, decay);
      narrow(scores, weights);
    }
    start_values(segment, weights);
    finish_values(segment);
    return segment;
  }

  __device__ void start_scores(Scores& scores) {
    const Lines keys(&shared_.keys[keys_.await()], kPaneBytes);
    fence_async_proxy();
    pin(scores.at);
    begin_products();
#pragma unroll
    for (int step = 0; step < S::kWidth / 16; ++step) {
      const int byte = step * kStepBytes;
      start_product<kType>(scores.at, warp_.queries(step),
                           keys.at(byte / kPaneBytes * kPaneStride + byte % kPaneBytes), step > 0);
    }
    commit_products();
  }

  // Turns the scores into weights, and moves on to the next tile.
  __device__ typename Warp::Decay take_scores(Sums& segment, Scores& scores) {
    pin(scores.at);
    keys_.release();
    Base::scale_and_mask(scores);
    const typename Warp::Decay decay = Warp::raise_maxima(segment, scores);
    Warp::exponentiate(segment, scores);
    pin(scores.at);
    tile_ += S::kTokens;
    return decay;
  }

  static __device__ void narrow(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int step = 0; step < S::kTokens / 16; ++step) {
      Warp::narrow(scores, step, weights[step]);
      pin(weights[step]);
    }
  }

  __device__ void start_values(Sums& segment, const Weights& weights) {
    const Lines values(&shared_.values[values_.await()], kPaneBytes, kPaneStride);
    fence_async_proxy();
    pin(segment.weighted.at);
    begin_products();
#pragma unroll
    for (int step = 0; step < S::kTokens / 16; ++step) {
      start_product<kType, /*kTransposesB=*/true>(segment.weighted.at, weights[step],
                                                  values.at(step * 16 * kPaneBytes), /*adds=*/true);
    }
    commit_products();
  }

  __device__ void finish_values(Sums& segment) {
    wait_for_products<0>();
    pin(segment.weighted.at);
    values_.release();
  }

  Shared<S>& shared_;
  TileRing::Reader keys_;
  TileRing::Reader values_;
};

template <DType kType, class S>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention_attend_wgmma(const __grid_constant__ WgmmaAttendParams params) {
  extern __shared__ __align__(kSwizzleBytes) std::byte wgmma_shared[];
  auto& shared = *reinterpret_cast<Shared<S>*>(wgmma_shared);
  if (threadIdx.x == 0) {
    shared.key_ring.init(kWarpgroupThreads, 2 * kWarpgroupWarps);
    shared.value_ring.init(kWarpgroupThreads, 2 * kWarpgroupWarps);
  }
  publish_barriers();
  take_turn();
  const AttendParams& p = params.attend;
  const Task task = load_task(p.tasks + blockIdx.x / p.heads.kv);
  if (task.queries == 0) return;

  // The three groups start with 168 registers each.
  const int head = static_cast<int>(blockIdx.x % p.heads.kv);
  if (warpgroup_index() == 2) {
    shrink_registers<40>();
    PageLoader<S>(params, task, head).run(shared);
  } else {
    grow_registers<232>();
    WgmmaRunner<kType, S>(p, task, head, shared).run();
  }
}

template <int kWidth>
WgmmaAttendKernel kernel_of_width(DType type) {
  using S = Shape<kWidth, true, KvType::kNarrow>;
  return {type == DType::kBF16 ? attention_attend_wgmma<DType::kBF16, S>
                               : attention_attend_wgmma<DType::kF16, S>,
          kBlockThreads, sizeof(Shared<S>)};
}

}  // namespace

WgmmaAttendKernel wgmma_attend_kernel(DType type, Tiling tiling) {
  return tiling.width == 64 ? kernel_of_width<64>(type) : kernel_of_width<128>(type);
}

}  // namespace sluice::kernels::cuda
