// Quantizing by rounding, with no calibration data.
#pragma once

#include <span>

#include "kernels/quant/row.h"
#include "kernels/weight.h"

namespace sluice::kernels {

// Chooses scales and codes for one row, whose columns are already in order and rotated.
void round_row(const Quantization& format, std::span<const float> weights, const QuantizedRow& out);

// Reads the unquantized `source` in `format`. `order` is that of InputTransform, and puts the
// outliers last. Both must outlive the result. Reading throws Error at a weight that is not finite.
WeightSource rounded(const WeightSource& source, const Quantization& format,
                     std::span<const std::int32_t> order = {});

}  // namespace sluice::kernels
