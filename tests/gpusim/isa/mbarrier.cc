// mbarrier. Every form takes a result, a count or parity, and the barrier's address.
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

enum Operation : U8 { kInit, kInvalidate, kTest, kTry, kArrive, kExpect, kExpectAndArrive };

U32 operate(Warp& warp, int lane, U32 operation, U32 address, U32 value) {
  Mbarriers& barriers = warp.block->mbarriers;
  switch (operation) {
    case kInit: barriers.init(warp, lane, address, value); return 0;
    case kInvalidate: barriers.invalidate(address); return 0;
    case kArrive: return barriers.find(lane, address).arrive(warp, lane, value);
    case kExpect: barriers.find(lane, address).expect(value); return 0;
    case kExpectAndArrive:
      barriers.find(lane, address).expect(value);
      return barriers.find(lane, address).arrive(warp, lane, 1);
    default: return barriers.find(lane, address).test(warp, value) ? 1 : 0;
  }
}

// The state that an arrival returns is the number of its phase, so it serves as a parity.
void execute(Warp& warp, const Instruction& instruction) {
  const U32 operation = instruction.mode;
  const Access access(warp, address_of(instruction), warp.active, 8,
                      operation <= kInvalidate ? Use::kWrite : Use::kAtomic);
  access.check_races();
  const Lanes<U32>& values = warp.at<U32>(instruction.operands[1]);
  Lanes<U32> results{};
  for (const int lane : LanesOf(warp.active)) {
    results[lane] = operate(warp, lane, operation, access.shared_address(lane), values[lane]);
  }
  warp.write(instruction.operands[0], results);
}

}  // namespace

bool decode_mbarrier(Decoder& d) {
  if (d.opcode() != "mbarrier") return false;
  int operation = d.require_any({"init", "inval", "test_wait", "try_wait", "arrive", "expect_tx"});
  if (operation == kArrive && d.take("expect_tx")) operation = kExpectAndArrive;
  if (operation == kTest || operation == kTry) d.take("parity");
  take_ordering(d);
  d.require("b64");

  const std::size_t at = d.operand(0).kind == Operand::Kind::kAddress ? 0 : 1;
  const Register value = d.operand_count() > at + 1 ? d.source(at + 1, 4) : d.constant(1);
  const Access::Address address = d.address(at, d.take_space());
  emit_access(d, execute, {at == 1 ? d.result(0, 4) : d.temporary(4)}, {value}, address).mode =
      operation;
  return true;
}

}  // namespace sim
