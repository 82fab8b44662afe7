// Slices of a 16-bit matrix on their way through shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/tile.h"
#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/cuda/primitives/overlap.cuh"

namespace sluice::kernels::cuda {

inline constexpr int kChunkCols = 8;  // 16 bytes: what cp.async and ldmatrix move for a lane
inline constexpr int kLineChunks = kSliceCols / kChunkCols;
inline constexpr int kLineBytes = 2 * kSliceCols;
inline constexpr int kSliceSteps = kSliceCols / 16;  // an mma consumes 16 columns

// A line spans all the banks. Its chunks are permuted by its number, so that the same chunk of
// eight lines, which is what ldmatrix reads at a time, spans them too.
__device__ __forceinline__ std::uint32_t swizzled(std::uint32_t line, std::uint32_t chunk) {
  return line * kLineBytes + (chunk ^ line % 8) * 16;
}

// Turns the offset of chunk 0 or 1 into that of the same half of a later mma step.
__device__ __forceinline__ std::uint32_t at_step(std::uint32_t offset, int step) {
  return offset ^ step * 32;
}

// The chunks that a thread copies of a slice: one from each of `kCount` lines, which are `kGap`
// apart in shared memory. source_of(line) says which row of the matrix that is.
template <int kCount, int kGap>
class Chunks {
 public:
  template <class SourceOf>
  __device__ Chunks(const uint4* column, int pitch, int first_line, const SourceOf& source_of) {
    const int first = source_of(first_line);
    first_ = column + static_cast<std::ptrdiff_t>(first) * pitch;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      offsets_[i] = i == 0 ? 0 : (source_of(first_line + i * kGap) - first) * pitch;
    }
  }

  __device__ const uint4* operator[](int index) const { return first_ + offsets_[index]; }
  __device__ void advance(int chunks) { first_ += chunks; }

 private:
  const uint4* first_;
  int offsets_[kCount];  // unless rows are gathered, these are uniform and take no registers
};

// How far a block's copies go. Whatever lies beyond the ends arrives as zeros, unread.
struct Window {
  int lines;
  int first_col;
  int end_col;  // a multiple of kChunkCols
};

// Copies `kLines` lines, slice after slice. Eight neighbouring threads fetch one whole line.
template <int kLines, int kThreads>
class SliceCopier {
 public:
  static constexpr int kBytes = kLines * kLineBytes;

  // See Chunks for `source_of`.
  template <class SourceOf>
  __device__ SliceCopier(const std::uint16_t* matrix, int pitch, const Window& window,
                         const SourceOf& source_of)
      : from_(reinterpret_cast<const uint4*>(matrix + window.first_col) + own_chunk(),
              pitch / kChunkCols, own_line(), source_of),
        to_(swizzled(own_line(), own_chunk())),
        lines_left_(window.lines - own_line()),
        cols_left_(window.end_col - window.first_col - own_chunk() * kChunkCols) {}

  __device__ void fetch_next(std::uint32_t stage) {
    const int lines = cols_left_ > 0 ? lines_left_ : 0;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      copy_async_or_zero(stage + to_ + pass * kPassLines * kLineBytes, from_[pass],
                         pass * kPassLines < lines);
    }
    from_.advance(kLineChunks);
    cols_left_ -= kSliceCols;
  }

  __device__ void prefetch(int slices) const {
    const int cols = min(slices * kSliceCols, cols_left_);
    if (own_chunk() != 0 || cols <= 0) return;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kPassLines < lines_left_) prefetch_range(from_[pass], 2 * cols);
    }
  }

 private:
  static constexpr int kPassLines = kThreads / kLineChunks;
  static constexpr int kPasses = kLines / kPassLines;
  static_assert(kPassLines % 8 == 0, "all of a thread's lines must share one permutation");
  static_assert(kLines % kPassLines == 0, "every thread must have a chunk in every pass");

  static __device__ int own_line() { return threadIdx.x / kLineChunks; }
  static __device__ int own_chunk() { return threadIdx.x % kLineChunks; }

  Chunks<kPasses, kPassLines> from_;
  std::uint32_t to_;
  int lines_left_;
  int cols_left_;
};

}  // namespace sluice::kernels::cuda
