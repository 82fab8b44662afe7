// How a quantized product is cut into blocks: a pure function of the device and the problem.
#pragma once

#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/quantized/method.h"

namespace sluice::kernels::cuda {

// As segments_of(), for a quantized shape.
int quantized_segments_of(const WeightShape& shape);

// The plan's tile is one of kPanelTiles.
GemmPlan plan_quantized(const GemmProblem& problem, const MethodChoice& choice);

}  // namespace sluice::kernels::cuda
