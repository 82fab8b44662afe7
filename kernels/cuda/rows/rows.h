// The operations that make or move whole rows. Each `op` has at least one.
#pragma once

#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

Needs rows_needs(const Workload& workload);

void record_embed(Step& step, const Embed& op);
void record_gather(Step& step, const Gather& op);
void record_rotations(Step& step, const Rotations& op);

}  // namespace sluice::kernels::cuda
