// The one kernel between a Linear's input and its quantized product.
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/primitives/warp.cuh"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/quantized/rounding.cuh"
#include "kernels/cuda/quantized/table.cuh"
#include "kernels/cuda/quantized/tile.h"

namespace sluice::kernels::cuda {
namespace {

// The order depends on the block's size, which depends only on the row's width. `value` is not
// negative unless it is summed. It is also a barrier.
template <class Combine>
__device__ __forceinline__ float block_reduce(float value, const Combine& combine) {
  __shared__ float slots[kWarpSize];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) slots[warp_index()] = value;
  __syncthreads();
  return warp_reduce(lane_index() < blockDim.x / kWarpSize ? slots[lane_index()] : 0.0F, combine);
}

// A thread has the same quads in every pass.
template <class Visit>
__device__ __forceinline__ void for_own_quads(int end, const Visit& visit) {
#pragma unroll 1
  for (int col = threadIdx.x * kQuad; col < end; col += blockDim.x * kQuad) visit(col);
}

// A row after the norm, the order and the scales.
class Inputs {
 public:
  __device__ Inputs(const PrepareParams& params, const InputRules& rules, int row)
      : params_(params), rules_(rules), row_(row) {
    if (params.norm.scale == nullptr) return;
    if (params.norm.centered) mean_ = mean_of([](float x) { return x; });
    const float variance = mean_of([&](float x) { return (x - mean_) * (x - mean_); });
    gain_ = rsqrtf(variance + params.norm.epsilon);
  }

  __device__ float at(int col) const {
    const MatrixRef& in = params_.in;
    const Norm& norm = params_.norm;
    const int source = rules_.order == nullptr ? col : rules_.order[col];
    float x = 0;
    if (in.type == DType::kF32) {
      x = row_of<float>(in, row_)[source];
    } else {
      const std::uint16_t bits = row_of<std::uint16_t>(in, row_)[source];
      x = in.type == DType::kBF16 ? widen<DType::kBF16>(bits) : widen<DType::kF16>(bits);
    }
    if (norm.scale != nullptr) {
      x = normed(x, norm.scale[source], norm.bias == nullptr ? 0 : norm.bias[source]);
    }
    return rules_.scales == nullptr ? x : x * rules_.scales[col];
  }

  // Beyond the coded columns there are zeros.
  __device__ Quad quad(int col) const {
    const Norm& norm = params_.norm;
    Quad x{};
    if (rules_.order != nullptr || !params_.in.aligned || col + kQuad > params_.coded) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (col + i < params_.coded) x.at[i] = at(col + i);
      }
      return x;
    }

    const auto load = [&](const float* row) { return load_floats(row, col, params_.coded, true); };
    x = load_quad(params_.in, row_, col);
    if (norm.scale != nullptr) {
      const Quad scales = load(norm.scale);
      const Quad biases = norm.bias == nullptr ? Quad{} : load(norm.bias);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) x.at[i] = normed(x.at[i], scales.at[i], biases.at[i]);
    }
    return rules_.scales == nullptr ? x : x * load(rules_.scales);
  }

  // They follow the rotation, and may be null.
  __device__ const float* signs() const { return rules_.signs; }

 private:
  template <class Term>
  __device__ float mean_of(const Term& term) const {
    const MatrixRef& in = params_.in;
    float sum = 0;
    for_own_quads(in.cols, [&](int col) {
      const Quad x = load_floats(row_of<float>(in, row_), col, in.cols, in.aligned);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) sum += col + i < in.cols ? term(x.at[i]) : 0;
    });
    return block_reduce(sum, [](float a, float b) { return a + b; }) / static_cast<float>(in.cols);
  }

  __device__ float normed(float x, float scale, float bias) const {
    return fmaf((x - mean_) * gain_, scale, bias);
  }

  const PrepareParams& params_;
  const InputRules& rules_;
  int row_;
  float mean_ = 0;
  float gain_ = 1;
};

__device__ __forceinline__ void butterfly(float& a, float& b) {
  const float sum = a + b;
  b = a - b;
  a = sum;
}

// The levels of the Hadamard transform that stay within a warp's columns.
__device__ __forceinline__ void rotate_in_warp(Quad& x, int block) {
  butterfly(x.at[0], x.at[1]);
  butterfly(x.at[2], x.at[3]);
  butterfly(x.at[0], x.at[2]);
  butterfly(x.at[1], x.at[3]);
#pragma unroll 1
  for (int lanes = 1; lanes * kQuad < min(block, kWarpCols); lanes *= 2) {
#pragma unroll
    for (float& value : x.at) {
      const float other = __shfl_xor_sync(kAllLanes, value, lanes);
      value = other + ((lane_index() & lanes) == 0 ? value : -value);
    }
  }
}

__device__ __forceinline__ void rotate_across_warps(Quad* quads, int cols, int block) {
#pragma unroll 1
  for (int gap = kWarpCols; gap < block; gap *= 2) {
    __syncthreads();
    for_own_quads(cols, [&](int col) {
      if ((col & gap) != 0) return;
      Quad low = quads[col / kQuad];
      Quad high = quads[(col + gap) / kQuad];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) butterfly(low.at[i], high.at[i]);
      quads[col / kQuad] = low;
      quads[(col + gap) / kQuad] = high;
    });
  }
  if (block > kWarpCols) __syncthreads();
}

// Leaves the coded columns in `quads` and their peaks in `peaks`, and returns the largest.
__device__ __forceinline__ float transform(const PrepareParams& params, const Inputs& inputs,
                                           Quad* quads, float* peaks) {
  const int width = prepare_width(params.coded);
  for_own_quads(width, [&](int col) {
    Quad x = inputs.quad(col);
    if (params.rotation > 0) rotate_in_warp(x, params.rotation);
    quads[col / kQuad] = x;
  });
  rotate_across_warps(quads, width, params.rotation);

  float token_peak = 0;
  for_own_quads(width, [&](int col) {
    Quad x = quads[col / kQuad] * quad_of(params.rotation_gain);
    if (inputs.signs() != nullptr) x = x * load_floats(inputs.signs(), col, params.coded, false);
    quads[col / kQuad] = x;
    float peak = 0;
#pragma unroll
    for (const float value : x.at) peak = fmaxf(peak, fabsf(value));
    peak = warp_max<kGroupMultiple / kQuad>(peak);
    if (col % kGroupMultiple == 0) peaks[col / kGroupMultiple] = peak;
    token_peak = fmaxf(token_peak, peak);
  });
  return block_reduce(token_peak, [](float a, float b) { return fmaxf(a, b); });
}

__device__ __forceinline__ std::uint32_t narrowed(DType type, float first, float second) {
  return type == DType::kBF16 ? pack_finite<DType::kBF16>(first, second)
                              : pack_finite<DType::kF16>(first, second);
}

__device__ __forceinline__ void store_narrow(const PrepareParams& params, std::byte* row, int col,
                                             const Quad& x) {
  *reinterpret_cast<uint2*>(row + 2 * col) = {narrowed(params.narrow, x.at[0], x.at[1]),
                                              narrowed(params.narrow, x.at[2], x.at[3])};
}

// A word has the codes that one lane gives one mma. Each lane's words are adjacent.
template <int kBits>
__device__ __forceinline__ void store_codes(const CodeGrid& grid, std::byte* row, int col,
                                            const Quad& values) {
  constexpr int kWordCols = 32 / kBits;
  constexpr int kLaneWords = kSliceCols / kWordCols / 4;
  std::uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    codes |= (grid.bits_of(values.at[i]) & ((1 << kBits) - 1)) << kBits * i;
  }
  const int word = col % kSliceCols / kWordCols;
  std::byte* to = row + col / kSliceCols * input_line_bytes(kBits) +
                  4 * (word % 4 * kLaneWords + word / 4) + col % kWordCols * kBits / 8;
  using Stored = std::conditional_t<kBits == 8, std::uint32_t, std::uint16_t>;
  *reinterpret_cast<Stored*>(to) = static_cast<Stored>(codes);
}

__device__ __forceinline__ void store_scale(const PrepareParams& params, const TokenScales& scales,
                                            int row, int col, float scale) {
  const std::size_t entry = col / kSliceCols * params.out.scale_rows + row;
  std::byte* to = params.out.scales + entry * kInputScaleBytes;
  const int shift = params.method == Method::kNvfp4 ? 4 : 5;
  if (col % (1 << shift) != 0) return;
  const int index = col % kSliceCols >> shift;
  if (is_block_scaled(params.method)) {
    to[index] = static_cast<std::byte>(scales.byte_of(scale));
  } else {
    reinterpret_cast<float*>(to)[index] = scale;
  }
}

__device__ __forceinline__ float group_peak(const PrepareParams& params, const float* peaks,
                                            int col) {
  const int count = params.format.group / kGroupMultiple;
  const int first = params.group_of(col) * count;
  const int end = min(first + count, prepare_width(params.coded) / kGroupMultiple);
  float peak = 0;
#pragma unroll 1
  for (int i = first; i < end; ++i) peak = fmaxf(peak, peaks[i]);
  return peak;
}

__device__ __forceinline__ void store_row(const PrepareParams& params, float fixed_scale, int row,
                                          const Quad* quads, const float* peaks, float token_peak) {
  const int bits = operand_bits(params.method);
  const int cols = params.out.pitch * 8 / bits;
  std::byte* codes = params.out.codes + static_cast<std::size_t>(row) * params.out.pitch;
  if (params.format.code.bits == 0) {
    for_own_quads(cols, [&](int col) { store_narrow(params, codes, col, quads[col / kQuad]); });
    return;
  }

  ActivationFormat format = params.format;
  format.fixed_scale = fixed_scale;
  const CodeGrid grid(format.code);
  const TokenScales scales(format, grid, token_peak);
  if (threadIdx.x == 0) params.out.factors[row] = scales.factor();
  for_own_quads(cols, [&](int col) {
    const float scale =
        scales.of_group(params.format.group == 0 ? token_peak : group_peak(params, peaks, col));
    Quad values = quads[col / kQuad];
#pragma unroll
    for (float& value : values.at) value = grid.nearest(value / (scales.factor() * scale));
    if (bits == 16) return store_narrow(params, codes, col, values * quad_of(scale));
    if (bits == 8) {
      store_codes<8>(grid, codes, col, values);
    } else {
      store_codes<4>(grid, codes, col, values);
    }
    store_scale(params, scales, row, col, scale);
  });
}

__device__ __forceinline__ void store_outliers(const PrepareParams& params, const Inputs& inputs,
                                               int row) {
  const int pitch = (params.outliers + kOutlierStep - 1) / kOutlierStep * kOutlierStep;
#pragma unroll 1
  for (int outlier = threadIdx.x; outlier < pitch; outlier += blockDim.x) {
    const int col = params.coded + outlier;
    float value = 0;
    if (outlier < params.outliers) {
      value = inputs.at(col) * (inputs.signs() == nullptr ? 1 : inputs.signs()[col]);
    }
    params.out.outliers[static_cast<std::size_t>(row) * pitch + outlier] =
        narrowed(params.narrow, value, 0);
  }
}

__global__ void __launch_bounds__(kMaxPrepareThreads, 1) prepare_rows(const PrepareParams params) {
  extern __shared__ Quad prepare_shared[];
  take_turn();
  Quad* quads =
      params.overflow == nullptr
          ? prepare_shared
          : reinterpret_cast<Quad*>(params.overflow + blockIdx.x * prepare_floats(params.coded));
  float* peaks = reinterpret_cast<float*>(quads) + prepare_width(params.coded);

  const int rows = load_in_turn(params.rows);
#pragma unroll 1
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const auto& [directory, owners, sources] = params.row_rules;
    InputRules rules = params.rules;
    if (directory != nullptr) rules = directory[owners[row]];
    const Inputs inputs(params, rules, sources == nullptr ? row : sources[row]);
    store_outliers(params, inputs, row);
    store_row(params, rules.fixed_scale, row, quads, peaks,
              transform(params, inputs, quads, peaks));
    __syncthreads();
  }
}

}  // namespace

auto prepare_kernel() -> void (*)(PrepareParams) { return prepare_rows; }

}  // namespace sluice::kernels::cuda
