// What the files for mma and wgmma share.
#pragma once

#include "tests/gpusim/decode/decoder.h"
#include "tests/gpusim/isa/tiles.h"

namespace sim {

// Appends the registers of operand `index`, which must have `size` of them. Operand 0 is a result.
void add_fragment(Decoder& d, std::size_t index, std::size_t size, Decoder::Registers& registers);

// An mma of the shape m16n8k32 or m16n8k64, which has already been taken.
Instruction& decode_narrow_mma(Decoder& d, int depth);

// As multiply_tiles(), for m16n8k32.
Sums multiply_e4m3_tiles(const Tile* const* a, const Tile* const* b);

}  // namespace sim
