#pragma once

#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

// Scratch for `logit_rows` rows, but staged and result memory for just one, which adjusts and
// scores every token: the device splits a Choose that does not fit.
Needs choose_needs(const Traits& traits, const Workload& workload);

// `op` has at least one row.
void record_choose(Step& step, const Choose& op);

}  // namespace sluice::kernels::cuda
