#include <cstdint>

#include "kernels/cuda/collectives/kernels.h"
#include "kernels/cuda/primitives/overlap.cuh"

namespace sluice::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerSm = 4;
// A thread's elements lie kThreads apart, and it loads them all before it stores any. That keeps
// the bus as busy as vectors would, with no need for alignment.
constexpr int kEach = 4;
constexpr std::size_t kPerBlock = kThreads * kEach;

unsigned blocks_for(std::size_t elements) {
  return static_cast<unsigned>(ceil_div(elements, kPerBlock));
}

// Calls `visit(k, i)` for the kth element of this thread, which is the ith of `size`.
template <class Visit>
__device__ __forceinline__ void for_own(unsigned block, std::size_t size, const Visit& visit) {
#pragma unroll
  for (int k = 0; k < kEach; ++k) {
    const std::size_t i = block * kPerBlock + k * kThreads + threadIdx.x;
    if (i < size) visit(k, i);
  }
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm) settle(const SettleParams p) {
  take_turn();
  const std::size_t size = static_cast<std::size_t>(*p.rows) * p.cols;
  float values[kEach] = {};
  for_own(blockIdx.x, size, [&](int k, std::size_t i) { values[k] = p.residual[i] + p.sum[i]; });
  for_own(blockIdx.x, size, [&](int k, std::size_t i) {
    p.residual[i] = values[k];
    p.sum[i] = 0;
  });
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm) sum_in_order(const SumParams p) {
  take_turn();
  float sums[kEach] = {};
  for (int term = 0; term < p.count; ++term) {
    const float* values = p.terms + term * p.size;
    for_own(blockIdx.x, p.size, [&](int k, std::size_t i) { sums[k] += values[i]; });
  }
  for_own(blockIdx.x, p.size, [&](int k, std::size_t i) { p.sum[i] = sums[k]; });
}

template <class Unit>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) copy_rows(const CopyParams p) {
  take_turn();
  const int row = static_cast<int>(blockIdx.x);
  if (row >= *p.rows) return;
  const auto* from = reinterpret_cast<const Unit*>(p.from + row * p.from_pitch);
  auto* to = reinterpret_cast<Unit*>(p.to + row * p.to_pitch);
  const std::size_t size = p.bytes / sizeof(Unit);
  Unit values[kEach] = {};
  for_own(blockIdx.y, size, [&](int k, std::size_t i) { values[k] = from[i]; });
  for_own(blockIdx.y, size, [&](int k, std::size_t i) { to[i] = values[k]; });
}

template <class Unit>
void launch_copy_of(Step& step, int bucket, const CopyParams& params) {
  step.launch(copy_rows<Unit>, {dim3(bucket, blocks_for(params.bytes / sizeof(Unit))), kThreads},
              params);
}

}  // namespace

void launch_settle(Step& step, int bucket, const SettleParams& params) {
  step.launch(settle, {blocks_for(static_cast<std::size_t>(bucket) * params.cols), kThreads},
              params);
}

void launch_sum(Step& step, const SumParams& params) {
  step.launch(sum_in_order, {blocks_for(params.size), kThreads}, params);
}

void launch_copy(Step& step, int bucket, const CopyParams& params) {
  const std::uintptr_t all = reinterpret_cast<std::uintptr_t>(params.from) | params.from_pitch |
                             reinterpret_cast<std::uintptr_t>(params.to) | params.to_pitch |
                             params.bytes;
  all % sizeof(std::uint32_t) == 0 ? launch_copy_of<std::uint32_t>(step, bucket, params)
                                   : launch_copy_of<std::uint16_t>(step, bucket, params);
}

}  // namespace sluice::kernels::cuda
