// The asynchronous pipeline of a quantized product: a ring of stages in shared memory, each with
// one slice. While one is multiplied, all the others are in flight.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/gemm.cuh"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/quantized/table.cuh"
#include "kernels/cuda/quantized/tile.h"

namespace sluice::kernels::cuda {

// One of kPanelTiles as device code needs it; see Geometry.
template <int kTileIndex>
struct PanelGeometry {
  static constexpr int kIndex = kTileIndex;
  static constexpr int kFeatures = kTileFeatures;
  static constexpr int kRows = kPanelTiles[kIndex].rows;
  static constexpr int kThreads = kPanelTiles[kIndex].threads();
  static constexpr int kBlocksPerSm = kPanelTiles[kIndex].blocks_per_sm;
  static constexpr int kRowWarps = kPanelTiles[kIndex].row_warps;
  static constexpr int kFeatureFragments = kPanelStrips;
  static constexpr int kRowFragments = kRows / kRowWarps / 8;

  template <class T>
  using Accumulators = T[kPanelStrips][kRowFragments][4];
  using Sums = Accumulators<float>;

  static __device__ int warp_panel() { return warp_index() % kTilePanels; }
  static __device__ int row_warp() { return kRowWarps == 1 ? 0 : warp_index() / kTilePanels; }
  static __device__ int warp_feature() { return warp_panel() * kPanelFeatures; }
  static __device__ int first_strip() { return 0; }
  static __device__ int warp_row() { return row_warp() * kRowFragments * 8; }
};

// A slice that has landed, as one warp sees it.
struct Stage {
  const std::byte* inputs;   // a line for each row of the tile, and then their scales
  const std::byte* panel;    // its codes
  const std::byte* records;  // of its groups, and then of their super-group
  int col;

  // That of the slice's column `offset`.
  __device__ Group group(const PanelLayout& layout, int offset) const {
    const int index = layout.group_of(col + offset) - layout.group_of(col);
    return {layout, records + index * layout.record_bytes,
            records + layout.slice_records * layout.record_bytes};
  }
};

// A warp copies in passes, of which each lane takes 16 bytes.
inline constexpr int kPassBytes = 16 * kWarpSize;

__device__ __forceinline__ int own_byte() { return 16 * lane_index(); }

// `to` and `from` are those of the lane's own byte.
template <int kPasses>
__device__ __forceinline__ void copy_passes(std::uint32_t to, const std::byte* from,
                                            int pass_stride, int bytes) {
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (pass * kPassBytes + own_byte() < bytes) {
      copy_async(to + pass * kPassBytes, from + pass * pass_stride);
    }
  }
}

// Likewise, for what a slice needs of a panel's table.
__device__ __forceinline__ void copy_records(std::uint32_t to, const std::byte* table,
                                             const PanelLayout& layout, int slice) {
  const unsigned col = slice * kSliceCols;
  const int first = layout.group_of(col);
  const int groups = layout.group_of(col + kSliceCols - 1) + 1 - first;
  copy_passes<2>(to, table + first * layout.record_bytes, kPassBytes, groups * layout.record_bytes);
  copy_passes<1>(to + layout.slice_records * layout.record_bytes,
                 table + (layout.supers_at + col / kSuperGroup * layout.super_bytes), 0,
                 layout.super_bytes);
}

// Each warp copies its own panel, as it lies. Two that share one take the codes and the records.
template <class Tile>
class PanelCopier {
 public:
  __device__ PanelCopier(const QuantizedWeight& weight, const Share& share, int panel, int slice)
      : layout_(weight.layout),
        codes_(share.own(weight.codes(panel)) + layout_.code_offset(slice, own_byte())),
        table_(share.own(weight.table(panel)) + own_byte()) {}

  __device__ void fetch(std::uint32_t staged, int slice) {
    const std::uint32_t to = staged + own_byte();
    if (Tile::row_warp() == 0) {
      copy_passes<4>(to, codes_, kPassBytes / PanelLayout::kLineBytes * layout_.line_stride,
                     layout_.slice_bytes());
      codes_ += layout_.slice_stride;
    }
    if (Tile::row_warp() == Tile::kRowWarps - 1) {
      copy_records(to + layout_.slice_bytes(), table_, layout_, slice);
    }
  }

  // Asks L2 for the codes of so many of the slices that come next, if they lie in one piece.
  __device__ void prefetch(int slices) const {
    if (slices > 0 && Tile::row_warp() == 0 && lane_index() == 0 &&
        layout_.line_stride == PanelLayout::kLineBytes) {
      prefetch_range(codes_, slices * layout_.slice_stride);
    }
  }

 private:
  const PanelLayout& layout_;
  const std::byte* codes_;
  const std::byte* table_;
};

// Rows and columns beyond the operand's arrive as zeros, unread.
template <int kOperandBits, class Tile>
class InputCopier {
 public:
  __device__ InputCopier(const Operand& in, const Share& share)
      : in_(in),
        rows_(share.rows()),
        codes_(reinterpret_cast<const uint4*>(in.codes), in.pitch / 16, own_line(),
               [&](int line) { return share.source(line); }),
        scale_row_(kOperandBits < 16 ? share.source(threadIdx.x) : 0) {}

  __device__ void fetch(std::uint32_t stage, int slice) const {
    const int own_chunk = threadIdx.x % kChunks;
    const int chunk = slice * kChunks + own_chunk;
    // Narrower lines are read whole by neighbouring lanes, and need no swizzle.
    const std::uint32_t to =
        kOperandBits == 16 ? swizzled(own_line(), own_chunk) : 16 * threadIdx.x;
    const int rows = 16 * chunk < in_.pitch ? rows_ : 0;
    if (kPassLines <= Tile::kRows || own_line() < Tile::kRows) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int line = pass * kPassLines;
        copy_async_or_zero(stage + to + line * kBytes, codes_[pass] + chunk,
                           line + own_line() < rows);
      }
    }

    const int row = threadIdx.x;
    if (kOperandBits < 16 && row < Tile::kRows) {
      const std::size_t entry = slice * in_.scale_rows + scale_row_;
      copy_half_async_or_zero(stage + Tile::kRows * kBytes + row * kInputScaleBytes,
                              in_.scales + entry * kInputScaleBytes, row < rows_);
    }
  }

 private:
  static constexpr int kBytes = input_line_bytes(kOperandBits);
  static constexpr int kChunks = kBytes / 16;
  static constexpr int kPassLines = Tile::kThreads / kChunks;
  static constexpr int kPasses = ceil_div(Tile::kRows, kPassLines);
  static_assert(Tile::kRows <= Tile::kThreads && kInputScaleBytes == 8,
                "a thread copies the scales of one row");

  static __device__ int own_line() { return threadIdx.x / kChunks; }

  const Operand& in_;
  int rows_;
  Chunks<kPasses, kPassLines> codes_;
  int scale_row_;
};

template <int kOperandBits, class Tile>
class Ring {
 public:
  // Starts on the slices from `first` up to `end`.
  __device__ Ring(const QuantizedGemmParams& params, const Share& share, int panel, int first,
                  int end, std::byte* shared)
      : layout_(params.weight.layout),
        weights_(params.weight, share, panel, first),
        inputs_(params.in, share),
        shared_(shared),
        panel_at_(kInputBytes + Tile::warp_panel() * staged_panel_bytes(params.weight.layout)),
        stage_bytes_(kInputBytes + kTilePanels * staged_panel_bytes(params.weight.layout)),
        slice_(first - 1),
        end_(end),
        current_((kStages - 1) * stage_bytes_) {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      fetch_weights(stage * stage_bytes_, first + stage);
    }
    weights_.prefetch(min(params.job.early_slices, end - first - (kStages - 1)));
    await_earlier_kernels();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      fetch_inputs(stage * stage_bytes_, first + stage);
    }
  }

  // After the barrier the next slice has landed, and no warp needs the last one any more.
  __device__ void advance() {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    ++slice_;
    fetch_weights(current_, slice_ + kStages - 1);
    fetch_inputs(current_, slice_ + kStages - 1);
    current_ = current_ == (kStages - 1) * stage_bytes_ ? 0 : current_ + stage_bytes_;
  }

  // Valid until the next advance().
  __device__ Stage stage() const {
    const std::byte* panel = shared_ + current_ + panel_at_;
    return {shared_ + current_, panel, panel + layout_.slice_bytes(), slice_ * kSliceCols};
  }

 private:
  static constexpr int kStages = stages_of(kPanelTiles[Tile::kIndex], kOperandBits);
  static constexpr int kInputBytes = staged_input_bytes(kPanelTiles[Tile::kIndex], kOperandBits);
  static_assert(kStages >= 3, "two slices must be in flight");

  __device__ void fetch_weights(int at, int slice) {
    if (slice < end_) weights_.fetch(shared_address(shared_) + at + panel_at_, slice);
  }

  // Closes the slice's group of copies.
  __device__ void fetch_inputs(int at, int slice) {
    if (slice < end_) inputs_.fetch(shared_address(shared_) + at, slice);
    commit_copies();
  }

  const PanelLayout& layout_;
  PanelCopier<Tile> weights_;
  InputCopier<kOperandBits, Tile> inputs_;
  std::byte* shared_;
  int panel_at_;
  int stage_bytes_;
  int slice_;
  int end_;
  int current_;
};

}  // namespace sluice::kernels::cuda
