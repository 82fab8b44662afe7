// From the sums of four features to a Linear's output. Loading is apart from finishing so that a
// caller can have many loads in flight.
#pragma once

#include "kernels/cuda/linear/quads.cuh"

namespace sluice::kernels::cuda {

// Both activations are x * sigmoid(z), since (1 + tanh(u)) / 2 = sigmoid(2u).
__device__ __forceinline__ float activate(Activation activation, float x) {
  constexpr float kGeluLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
  constexpr float kGeluCubic = kGeluLinear * 0.044715F;
  const float z = activation == Activation::kSilu ? x : x * fmaf(x * x, kGeluCubic, kGeluLinear);
  return __fdividef(x, 1 + __expf(-z));
}

__device__ __forceinline__ Quad load_bias(const Epilogue& epilogue, int feature) {
  if (epilogue.bias == nullptr) return {};
  return to_quad(__ldg(reinterpret_cast<const float4*>(epilogue.bias + feature)));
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
  if (epilogue.gated) {
    const Quad products{{y.at[0] * biased.at[1], y.at[2] * biased.at[3]}};
    store_quad<2>(epilogue.out, row, feature / 2, products + residual);
  } else {
    store_quad<kQuad>(epilogue.out, row, feature, y + residual);
  }
}

}  // namespace sluice::kernels::cuda
