// The modifiers that memory instructions share.
#pragma once

#include "tests/gpusim/decode/decoder.h"

namespace sim {

struct Ordering {
  bool strong = false;
  bool releases = false;
  bool whole_device = true;
};

// Takes .volatile, .relaxed, .acquire and the like, and the scope.
Ordering take_ordering(Decoder& d);
void emit_fence(Decoder& d, bool whole_device, bool is_main);

// Takes eviction and prefetch hints, which change no result. Returns how many operands they add.
std::size_t take_cache_hints(Decoder& d);

// A memory instruction keeps its address's base as the last operand.
Instruction& emit_access(Decoder& d, Handler execute, const Decoder::Registers& results,
                         Decoder::Registers sources, const Access::Address& address);

inline Access::Address address_of(const Instruction& instruction) {
  return {instruction.space, instruction.operands.back(), instruction.immediate};
}

}  // namespace sim
