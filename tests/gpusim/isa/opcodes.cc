#include "tests/gpusim/isa/opcodes.h"

#include "tests/gpusim/decode/decoder.h"

namespace sim {

void decode_opcode(Decoder& d) {
  for (const auto family :
       {decode_control, decode_collective, decode_memory, decode_atomic, decode_mbarrier,
        decode_bulk_copy, decode_async_copy, decode_matrix, decode_warpgroup, decode_move,
        decode_convert, decode_compare, decode_bits}) {
    if (family(d)) return;
  }
  const std::optional<Type> type = d.peek_type();
  const auto arithmetic = !type               ? nullptr
                          : is_integer(*type) ? decode_integer
                          : is_half(*type)    ? decode_half
                                              : decode_float;
  if (arithmetic == nullptr || !arithmetic(d)) unsupported("unknown opcode {}", d.opcode());
}

}  // namespace sim
