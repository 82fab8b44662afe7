#pragma once

#include <vector>

#include "kernels/ops.h"

namespace sluice::kernels::reference {

Choice choose(const std::vector<double>& logits, const ChoiceRule& rule);

}  // namespace sluice::kernels::reference
