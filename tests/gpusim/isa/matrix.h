// What the files for mma share.
#pragma once

#include "tests/gpusim/decode/decoder.h"

namespace sim {

// Appends the registers of operand `index`, which must have `size` of them. Operand 0 is a result.
void add_fragment(Decoder& d, std::size_t index, std::size_t size, Decoder::Registers& registers);

// An mma of the shape m16n8k32 or m16n8k64, which has already been taken.
Instruction& decode_narrow_mma(Decoder& d, int depth);

}  // namespace sim
