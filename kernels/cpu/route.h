#pragma once

#include "kernels/cpu/routines.h"

namespace sluice::kernels::cpu {

void route_row(const Route& op, int row, const Routines& routines);

}  // namespace sluice::kernels::cpu
