// Slices of a 16-bit matrix on their way through shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/tile.h"
#include "kernels/cuda/primitives/async_copy.cuh"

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

// Where a block's copies start and end. Whatever lies beyond the ends arrives as zeros, unread.
struct Window {
  int first_line;
  int end_line;
  int first_col;
  int end_col;  // a multiple of kChunkCols
};

// Copies `kLines` lines, slice after slice. Eight neighbouring threads fetch one whole line.
template <int kLines, int kThreads>
class SliceCopier {
 public:
  static constexpr int kBytes = kLines * kLineBytes;

  __device__ SliceCopier(const std::uint16_t* matrix, int pitch, const Window& window) {
    const unsigned line = threadIdx.x / kLineChunks;
    const unsigned chunk = threadIdx.x % kLineChunks;
    const int col = window.first_col + chunk * kChunkCols;
    from_ = matrix + static_cast<std::ptrdiff_t>(window.first_line + line) * pitch + col;
    pass_stride_ = kPassLines * pitch;
    to_ = swizzled(line, chunk);
    lines_left_ = window.end_line - window.first_line - line;
    cols_left_ = window.end_col - col;
  }

  __device__ void fetch_next(std::uint32_t stage) {
    const int lines = cols_left_ > 0 ? lines_left_ : 0;
#pragma unroll
    for (int pass = 0; pass < kLines / kPassLines; ++pass) {
      copy_async_or_zero(stage + to_ + pass * kPassLines * kLineBytes, from_ + pass * pass_stride_,
                         pass * kPassLines < lines);
    }
    from_ += kSliceCols;
    cols_left_ -= kSliceCols;
  }

 private:
  static constexpr int kPassLines = kThreads / kLineChunks;
  static_assert(kPassLines % 8 == 0, "all of a thread's lines must share one permutation");
  static_assert(kLines % kPassLines == 0, "every thread must have a chunk in every pass");

  const std::uint16_t* from_;
  int pass_stride_;
  std::uint32_t to_;
  int lines_left_;
  int cols_left_;
};

}  // namespace sluice::kernels::cuda
