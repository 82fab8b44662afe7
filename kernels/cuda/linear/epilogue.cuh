// From the sums of four features to a Linear's output. Loading is apart from finishing so that a
// caller can have many loads in flight.
#pragma once

#include "kernels/cuda/linear/quads.cuh"

namespace sluice::kernels::cuda {

// Comparisons keep a NaN, which fminf() would drop.
__device__ __forceinline__ float capped(float x) { return x > kSwigluLimit ? kSwigluLimit : x; }

// Every activation is a multiple of a sigmoid, since (1 + tanh(u)) / 2 = sigmoid(2u).
__device__ __forceinline__ float activate(Activation activation, float x) {
  constexpr float kGeluLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
  constexpr float kGeluCubic = kGeluLinear * 0.044715F;
  float slope = 1;
  if (activation == Activation::kGeluTanh) slope = fmaf(x * x, kGeluCubic, kGeluLinear);
  if (activation == Activation::kClampedSwiglu) {
    slope = kSwigluSlope;
    x = capped(x);
  }
  return __fdividef(activation == Activation::kSigmoid ? 1 : x, 1 + __expf(-(x * slope)));
}

// What an activated gate multiplies.
__device__ __forceinline__ float gated_value(Activation activation, float x) {
  return activation == Activation::kClampedSwiglu ? 1 + copysignf(capped(fabsf(x)), x) : x;
}

__device__ __forceinline__ Quad load_bias(const float* bias, int feature) {
  if (bias == nullptr) return {};
  return to_quad(__ldg(reinterpret_cast<const float4*>(bias + feature)));
}

// What the output is added to.
__device__ __forceinline__ Quad load_residual(const Epilogue& epilogue, int row, int feature) {
  if (!epilogue.accumulate) return {};
  const MatrixRef& out = epilogue.out;
  const int col = epilogue.gated ? feature / 2 : feature;
  const int end = epilogue.gated ? min(col + 2, out.cols) : out.cols;
  return load_floats(row_of<float>(out, row), col, end, out.aligned && !epilogue.gated);
}

__device__ __forceinline__ void finish(const Epilogue& epilogue, int row, int feature, Quad biased,
                                       const Quad& residual) {
  Quad y = biased;
  if (epilogue.activation != Activation::kNone) {
#pragma unroll
    for (float& value : y.at) value = activate(epilogue.activation, value);
  }
  float scale = epilogue.scale;
  if (epilogue.row_scales != nullptr) scale *= __ldg(epilogue.row_scales + row);
  if (epilogue.gated) {
    const Quad products{{y.at[0] * gated_value(epilogue.activation, biased.at[1]),
                         y.at[2] * gated_value(epilogue.activation, biased.at[3])}};
    store_quad<2>(epilogue.out, row, feature / 2, multiply_add(products, scale, residual));
  } else {
    store_quad<kQuad>(epilogue.out, row, feature, multiply_add(y, scale, residual));
  }
}

}  // namespace sluice::kernels::cuda
