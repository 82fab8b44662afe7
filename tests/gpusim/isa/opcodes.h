// The instruction set, by family. Each function decodes the statement and returns true if the
// opcode is one of its own. The PTX manual is the authority for all of them.
#pragma once

namespace sim {

class Decoder;

// Tries each family. Throws Fault if none knows the opcode.
void decode_opcode(Decoder& d);

bool decode_control(Decoder& d);
bool decode_collective(Decoder& d);
bool decode_memory(Decoder& d);
bool decode_atomic(Decoder& d);
bool decode_mbarrier(Decoder& d);
bool decode_bulk_copy(Decoder& d);
bool decode_async_copy(Decoder& d);
bool decode_matrix(Decoder& d);
bool decode_warpgroup(Decoder& d);
bool decode_move(Decoder& d);
bool decode_convert(Decoder& d);
bool decode_compare(Decoder& d);
bool decode_bits(Decoder& d);

// These share opcodes, and are chosen by type.
bool decode_integer(Decoder& d);
bool decode_float(Decoder& d);
bool decode_half(Decoder& d);

}  // namespace sim
