#include <climits>

#include "base/types.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/linear/quads.cuh"
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/primitives/scan.cuh"

namespace sluice::kernels::cuda {
namespace {

static_assert(kGroupThreads == kWarpSize * kWarpSize, "as block_scan() needs");
static_assert(kMaxActiveExperts <= kWarpSize, "a warp holds all of a row's assignments");

// Calls visit(pair, row, expert) for this thread's pairs. It takes several at a time, so that their
// loads overlap.
template <class Visit>
__device__ __forceinline__ void for_own_pairs(const Assignments& assignments, int pairs,
                                              const Visit& visit) {
  constexpr int kBatch = 4;
#pragma unroll 1
  for (int first = threadIdx.x; first < pairs; first += kBatch * kGroupThreads) {
    int rows[kBatch];
    ExpertId experts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned pair = min(first + i * kGroupThreads, pairs - 1);
      rows[i] = pair / assignments.active;
      experts[i] = __ldg(assignments.experts + std::ptrdiff_t{rows[i]} * assignments.pitch +
                         pair % assignments.active);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (const int pair = first + i * kGroupThreads; pair < pairs)
        visit(pair, rows[i], experts[i]);
    }
  }
}

// `slot` and `places` are those of this thread's expert.
__device__ __forceinline__ void list_bands(const BandList& list, int slot,
                                           const Scan<int>& places) {
  const Scan tiles = block_scan(ceil_div(places.own, list.tile_rows));
#pragma unroll 1
  for (int tile = 0; tile < tiles.own; ++tile) {
    const int first_tile = tile / kBandTiles * kBandTiles;
    const int end = min((first_tile + kBandTiles) * list.tile_rows, places.own);
    list.bands[tiles.before + tile] = {.expert = slot,
                                       .first_row = places.before + first_tile * list.tile_rows,
                                       .end_row = places.before + end,
                                       .first_entry = tiles.before + first_tile};
  }
#pragma unroll 1
  for (int entry = tiles.total + threadIdx.x; entry < list.entries; entry += kGroupThreads) {
    list.bands[entry] = {};
  }
}

// A counting sort. An expert's pairs get their places in whatever order the atomics run, which no
// result can show: a row of a product has the same bits wherever it lies.
__global__ void __launch_bounds__(kGroupThreads) group_pairs(const GroupParams params) {
  __shared__ int counters[kMaxExperts];
  __shared__ ExpertId slots[kMaxExperts];
  take_turn();
  const SortedPairs& sorted = params.pairs;
  const int pairs = load_in_turn(params.rows) * params.assignments.active;
  counters[threadIdx.x] = 0;
  __syncthreads();

  for_own_pairs(params.assignments, pairs, [&](int /*pair*/, int /*row*/, ExpertId expert) {
    atomicAdd(&counters[expert], 1);
  });
  __syncthreads();
  const int count = counters[threadIdx.x];
  const ExpertId slot =
      params.slots == nullptr || count == 0 ? threadIdx.x : __ldg(params.slots + threadIdx.x);
  const bool absent = slot == kAbsentExpert;
  const Scan places = block_scan(absent ? 0 : count);
  counters[threadIdx.x] = absent ? INT_MIN : places.before;
  slots[threadIdx.x] = slot;
  if (threadIdx.x == 0) *sorted.count = places.total;
  __syncthreads();

  for_own_pairs(params.assignments, pairs, [&](int pair, int row, ExpertId expert) {
    const int place = atomicAdd(&counters[expert], 1);
    sorted.places[pair] = place;
    if (place < 0) return;
    sorted.sources[place] = row;
    sorted.owners[place] = slots[expert];
  });
  list_bands(params.up, slot, places);
  list_bands(params.down, slot, places);
}

// Each lane fetches one assignment, so that the loads of the results wait for nothing else.
__global__ void __launch_bounds__(kCombineThreads) combine_pairs(const CombineParams params) {
  take_turn();
  const int row = blockIdx.x;
  if (row >= load_in_turn(params.rows)) return;
  const int active = params.assignments.active;
  const int pair = row * active + min(lane_index(), active - 1);
  const int own_place = __ldg(params.places + pair);
  const float own_weight = __ldg(params.assignments.weights + pair);

  const int col = (blockIdx.y * kCombineThreads + threadIdx.x) * kQuad;
  const auto load = [&](const MatrixRef& matrix, int line) {  // zeros for a negative line
    return load_floats(row_of<float>(matrix, line), col, line < 0 ? 0 : matrix.cols,
                       matrix.aligned);
  };
  const Quad residual = load(params.out, row);
  Quad sum{};
#pragma unroll 4
  for (int rank = 0; rank < active; ++rank) {
    const Quad result = load(params.results, __shfl_sync(kAllLanes, own_place, rank));
    sum = multiply_add(result, __shfl_sync(kAllLanes, own_weight, rank), sum);
  }
  store_quad<kQuad>(params.out, row, col, residual + sum);
}

}  // namespace

auto group_kernel() -> void (*)(GroupParams) { return group_pairs; }
auto combine_kernel() -> void (*)(CombineParams) { return combine_pairs; }

}  // namespace sluice::kernels::cuda
