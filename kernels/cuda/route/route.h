// From a router's logits to each row's experts, in one launch.
#pragma once

#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

Needs route_needs(const Workload& workload);

// `op` has at least one row.
void record_route(Step& step, const Route& op);

}  // namespace sluice::kernels::cuda
