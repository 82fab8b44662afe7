#pragma once

#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

struct RouteParams {
  const float* logits;
  const int* rows;
  int experts;
  Routing routing;
  Assignments out;
};

void launch_route(Step& step, int rows, const RouteParams& params);

}  // namespace sluice::kernels::cuda
