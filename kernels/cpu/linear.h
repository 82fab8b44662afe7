#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/routines.h"

namespace sluice::kernels::cpu {

std::size_t linear_scratch_bytes(int rows, int cols, int workers);

void run_linear(const Linear& op, const Routines& routines, ThreadPool& pool, float* scratch);

}  // namespace sluice::kernels::cpu
