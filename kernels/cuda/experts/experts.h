// A layer of experts: its pairs are sorted, multiplied by two grouped products, and combined. The
// launches depend on the bucket of the rows and never on their routing.
#pragma once

#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

// How one projection is cut into tiles: a pure function of the device and the sizes.
struct GroupedPlan {
  GemmProblem problem;
  GemmPlan plan;  // as it would be if the routing were even
};

GroupedPlan plan_grouped(const Traits& traits, const WeightShape& shape, int experts, int pairs);

Needs experts_needs(const Workload& workload);

// `op` has at least one row.
void record_experts(Step& step, const Experts& op);

}  // namespace sluice::kernels::cuda
