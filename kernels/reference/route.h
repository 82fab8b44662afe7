#pragma once

#include "kernels/ops.h"

namespace sluice::kernels::reference {

void route(const Route& op, int row);

}  // namespace sluice::kernels::reference
