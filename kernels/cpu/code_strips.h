// Moves rows into and out of the strips of code_layout.h.
#pragma once

#include "kernels/cpu/code_layout.h"
#include "kernels/quant/row.h"

namespace sluice::kernels::cpu {

// Adds `row` to a strip whose memory started as zeros, as its row number `place`.
void pack_codes(const CodeLayout& layout, const QuantizedRow& row, int place, std::byte* strip);

// The weight in a coded column, as QuantizedRow::dequantize() gives it.
float coded_weight(const CodeLayout& layout, const std::byte* strip, int place, int col);

}  // namespace sluice::kernels::cpu
