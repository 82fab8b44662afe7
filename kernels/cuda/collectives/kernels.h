#pragma once

#include <cstddef>

#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

// residual += sum; sum = 0
struct SettleParams {
  const int* rows;
  float* residual;
  float* sum;
  int cols;
};

// sum = terms[0] + terms[1] + ..., in that order, where each is `size` floats
struct SumParams {
  const float* terms;
  float* sum;
  std::size_t size;
  int count;
};

// Copies the first `bytes` of each row. All of these are even.
struct CopyParams {
  const int* rows;
  const std::byte* from;
  std::size_t from_pitch;
  std::byte* to;
  std::size_t to_pitch;
  std::size_t bytes;
};

void launch_settle(Step& step, int bucket, const SettleParams& params);
void launch_sum(Step& step, const SumParams& params);
void launch_copy(Step& step, int bucket, const CopyParams& params);

}  // namespace sluice::kernels::cuda
