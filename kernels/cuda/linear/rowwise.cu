// The passes over rows that may come before and after a product.
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda {
namespace {

// The order of the additions depends on the block's size, which depends only on the row's width.
// `slots` is shared, and may be used only once.
__device__ __forceinline__ float block_sum(float value, float (&slots)[kWarpSize]) {
  value = warp_sum(value);
  if (lane_index() == 0) slots[warp_index()] = value;
  __syncthreads();
  return warp_sum(lane_index() < blockDim.x / kWarpSize ? slots[lane_index()] : 0.0F);
}

// The residual was added by the epilogue of the product before, so this reads one row and writes
// one. With few rows it is bound by latency: the scales are asked for along with the row.
__global__ void __launch_bounds__(kMaxNormThreads) norm_rows(const NormParams params) {
  __shared__ float slots[2][kWarpSize];
  take_turn();
  const int row = blockIdx.x;
  if (row >= load_in_turn(params.rows)) return;

  const MatrixRef& in = params.in;
  const Norm& norm = params.norm;
  const auto col_of = [](int quad) -> int { return (quad * blockDim.x + threadIdx.x) * kQuad; };
  Quad x[kNormQuads];
  Quad scales[kNormQuads];
#pragma unroll
  for (int q = 0; q < kNormQuads; ++q) {
    x[q] = load_floats(row_of<float>(in, row), col_of(q), in.cols, in.aligned);
    scales[q] = load_floats(norm.scale, col_of(q), in.cols, in.aligned);
  }
  const auto for_each = [&](const auto& visit) {
#pragma unroll
    for (int q = 0; q < kNormQuads; ++q) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) visit(x[q].at[i], col_of(q) + i);
    }
  };

  if (norm.centered) {
    float sum = 0;
    for_each([&](float value, int /*col*/) { sum += value; });
    const float mean = block_sum(sum, slots[0]) * params.inverse_cols;
    for_each([&](float& value, int col) { value -= col < in.cols ? mean : 0; });
  }
  float squares = 0;
  for_each([&](float value, int /*col*/) { squares = fmaf(value, value, squares); });
  const float factor = rsqrtf(block_sum(squares, slots[1]) * params.inverse_cols + norm.epsilon);

#pragma unroll
  for (int q = 0; q < kNormQuads; ++q) {
    Quad y{};
    if (norm.bias != nullptr) y = load_floats(norm.bias, col_of(q), in.cols, in.aligned);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) y.at[i] = fmaf(x[q].at[i] * factor, scales[q].at[i], y.at[i]);
    store_quad<kQuad>(params.out, row, col_of(q), y);
  }
}

__global__ void __launch_bounds__(kFinishThreads) finish_rows(const FinishParams params) {
  take_turn();
  const int row = params.first_row + blockIdx.x;
  const int feature = (blockIdx.y * kFinishThreads + threadIdx.x) * kQuad;
  if (row >= load_in_turn(params.rows) || feature >= params.features) return;

  const Quad bias = load_bias(params.epilogue.bias, feature);
  const Quad residual = load_residual(params.epilogue, row, feature);
  const Quad sums = load_quad(params.sums, blockIdx.x, feature);
  finish(params.epilogue, row, feature, sums + bias, residual);
}

}  // namespace

auto norm_kernel() -> void (*)(NormParams) { return norm_rows; }
auto finish_kernel() -> void (*)(FinishParams) { return finish_rows; }

}  // namespace sluice::kernels::cuda
