#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/routines.h"

namespace sluice::kernels::cpu {

// `scratch` has room for the input with its rows padded to a multiple of kLanes.
void run_linear(const Linear& op, const Routines& routines, ThreadPool& pool, float* scratch);

}  // namespace sluice::kernels::cpu
