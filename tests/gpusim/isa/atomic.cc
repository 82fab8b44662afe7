// atom and red.
#include <mutex>

#include "tests/gpusim/isa/floats.h"
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/isa/types.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

enum class Operation : U8 { kAdd, kMin, kMax, kAnd, kOr, kXor, kExch, kCas, kInc, kDec };

template <class T>
T update(Operation operation, T old, T b, T c) {
  if constexpr (std::is_same_v<T, float>) {
    return flush_to_zero(flush_to_zero(old) + flush_to_zero(b));
  } else if constexpr (std::is_same_v<T, double>) {
    return old + b;
  } else {
    switch (operation) {
      case Operation::kAdd: return old + b;
      case Operation::kMin: return old < b ? old : b;
      case Operation::kMax: return old < b ? b : old;
      case Operation::kAnd: return old & b;
      case Operation::kOr: return old | b;
      case Operation::kXor: return old ^ b;
      case Operation::kExch: return b;
      case Operation::kCas: return old == b ? c : old;
      case Operation::kInc: return old >= b ? 0 : old + 1;
      case Operation::kDec: return old == 0 || old > b ? b : old - 1;
    }
    return old;
  }
}

std::mutex atomics;

template <class T>
void read_modify_write(Warp& warp, const Instruction& instruction) {
  const Access access(warp, address_of(instruction), warp.active, sizeof(T), Use::kAtomic);
  const std::lock_guard lock(atomics);
  for (const int lane : LanesOf(warp.active)) {
    T& place = *reinterpret_cast<T*>(access[lane]);
    const T old = place;
    const T updated = update(static_cast<Operation>(instruction.mode), old,
                             warp.at<T>(instruction.operands[1])[lane],
                             warp.at<T>(instruction.operands[2])[lane]);
    place = updated;
    if (updated != old) warp.block->note_progress();
    warp.at<T>(instruction.operands[0])[lane] = old;
  }
  access.check_races();
}

}  // namespace

bool decode_atomic(Decoder& d) {
  if (d.opcode() != "atom" && d.opcode() != "red") return false;
  const Ordering ordering = take_ordering(d);
  if (ordering.releases) emit_fence(d, ordering.whole_device, false);
  const auto operation = static_cast<Operation>(
      d.require_any({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"}));
  const Type type = d.take_type();
  const int bytes = size_of(type);
  if (bytes < 4 || (!is_integer(type) && operation != Operation::kAdd)) {
    unsupported("unknown form, for this type");
  }

  const std::size_t at = d.opcode() == "atom" ? 1 : 0;
  const std::size_t last = at + (operation == Operation::kCas ? 2 : 1);
  d.expect_operands(last + 1 + take_cache_hints(d));
  const auto handler = []<class T>() -> Handler { return read_modify_write<T>; };
  const Handler execute =
      is_integer(type) ? with_integer(type, handler) : with_float(type, handler);
  const Access::Address address = d.address(at, d.take_space());
  emit_access(d, execute, {at == 1 ? d.result(0, bytes) : d.temporary(bytes)},
              {d.source(at + 1, bytes), d.source(last, bytes)}, address)
      .mode = static_cast<U32>(operation);
  return true;
}

}  // namespace sim
