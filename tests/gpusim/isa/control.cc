// Branches, calls and barriers.
#include "tests/gpusim/decode/builder.h"
#include "tests/gpusim/decode/decoder.h"
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

Instruction& emit_branch(Decoder& d, std::int64_t label) {
  Instruction& branch =
      d.emit([](Warp& warp, const Instruction& instruction) { warp.branch(instruction.immediate); },
             {}, {});
  branch.flow = Flow::kBranch;
  branch.immediate = label;
  return branch;
}

void emit_trap(Decoder& d) {
  const Handler trap = [](Warp& warp, const Instruction&) {
    fail(FaultKind::kOther, warp.first_active(), "trap");
  };
  d.emit(trap, {}, {}).flow = Flow::kExit;
}

// A jump through a table becomes one test for each entry.
void decode_indexed_branch(Decoder& d) {
  d.require("idx");
  if (d.is_guarded()) unsupported("a guard");
  U64 entry = 0;
  for (const Operand& target : d.builder().branch_targets(d.operand(1).name)) {
    const Register chosen = d.compute(lanewise([](U32 a, U32 b) { return a == b; }),
                                      {d.source(0, 4), d.constant(entry++)});
    emit_branch(d, d.builder().label(target.name)).guard = chosen;
  }
  emit_trap(d);
}

void decode_call(Decoder& d) {
  if (d.is_guarded()) unsupported("a guard");
  const std::size_t at = d.operand(0).kind == Operand::Kind::kList ? 1 : 0;
  const std::string_view callee = d.operand(at).name;
  if (callee == "__assertfail") {
    const Handler assertion = [](Warp& warp, const Instruction&) {
      fail(FaultKind::kAssertion, warp.first_active(), "assertion failed");
    };
    d.emit(assertion, {}, {}).flow = Flow::kExit;
    return;
  }
  const std::vector<Operand> none;
  d.builder().inline_call(callee, at == 1 ? d.operand(0).items : none,
                          at + 1 < d.operand_count() ? d.operand(at + 1).items : none);
}

// Operands: the barrier, the thread count and a vote. `mode` says whether to wait.
void arrive(Warp& warp, const Instruction& instruction) {
  const int lane = warp.first_active();
  if (warp.active != warp.live) {
    fail(FaultKind::kOther, lane, "divergence: only lanes {:#010x} reach a barrier", warp.active);
  }
  warp.block->arrive(warp, warp.at<U32>(instruction.operands[0])[lane],
                     warp.at<U32>(instruction.operands[1])[lane], instruction.mode != 0,
                     std::popcount(warp.true_lanes(instruction.operands[2]) & warp.active));
}

enum Reduction : U8 { kCount, kAll, kAny };

void read_votes(Warp& warp, const Instruction& instruction) {
  U32 value = warp.barrier_votes;
  if (instruction.mode == kAll) value = warp.barrier_votes == warp.barrier_voters ? 1 : 0;
  if (instruction.mode == kAny) value = warp.barrier_votes != 0 ? 1 : 0;
  Lanes<U32> values;
  values.fill(value);
  warp.write(instruction.operands[0], values);
}

void decode_warp_barrier(Decoder& d) {
  d.require("sync");
  const Register members = d.source(0, 4);
  Instruction& barrier = d.emit(
      [](Warp& warp, const Instruction&) { warp.block->clocks.synchronize_lanes(warp.index); }, {},
      {});
  barrier.members = members;
  barrier.meets_anywhere = true;
}

void decode_barrier(Decoder& d) {
  enum : U8 { kSync, kArrive, kReduce };
  d.take("cta");
  d.take("aligned");
  const int kind = d.require_any({"sync", "arrive", "red"});
  const std::size_t first = kind == kReduce ? 1 : 0;
  const bool counted = d.operand_count() == 2 + 2 * first;
  if (!counted) d.expect_operands(1 + 2 * first);

  const Register everyone = d.constant(kAllLanes);
  Instruction& barrier =
      d.emit(arrive, {},
             {d.source(first, 4), counted ? d.source(first + 1, 4) : d.constant(0),
              kind == kReduce ? d.source(d.operand_count() - 1, 4) : d.constant(0)});
  barrier.members = everyone;
  barrier.mode = kind == kArrive ? 0 : 1;
  if (kind != kReduce) return;
  const int reduction = d.require_any({"popc", "and", "or"});
  d.require(reduction == kCount ? "u32" : "pred");
  d.emit_helper(read_votes, {d.result(0, 4)}, {}).mode = reduction;
}

void wait_for_earlier_kernels(Warp& warp, const Instruction& /*instruction*/) {
  warp.early &= ~warp.active;
  std::atomic_ref(warp.block->launch().waited).store(true, std::memory_order_relaxed);
}

void decode_overlap(Decoder& d) {
  if (d.require_any({"wait", "launch_dependents"}) == 0) {
    d.emit(wait_for_earlier_kernels, {}, {});
  } else {
    d.emit_nothing();
  }
}

bool decode_jump(Decoder& d) {
  const std::string_view opcode = d.opcode();
  if (opcode == "bra") {
    emit_branch(d, d.builder().label(d.operand(0).name));
  } else if (opcode == "brx") {
    decode_indexed_branch(d);
  } else if (opcode == "call") {
    decode_call(d);
  } else if (opcode == "ret" && d.builder().return_label() >= 0) {
    emit_branch(d, d.builder().return_label());
  } else if (opcode == "ret" || opcode == "exit") {
    d.emit([](Warp& warp, const Instruction&) { warp.exit(); }, {}, {}).flow = Flow::kExit;
  } else {
    return false;
  }
  d.take("uni");
  return true;
}

}  // namespace

bool decode_control(Decoder& d) {
  const std::string_view opcode = d.opcode();
  if (opcode == "bar" && d.take("warp")) {
    decode_warp_barrier(d);
  } else if (opcode == "bar" || opcode == "barrier") {
    decode_barrier(d);
  } else if (opcode == "trap") {
    emit_trap(d);
  } else if (opcode == "setmaxnreg") {
    d.require_any({"inc", "dec"});
    for (const std::string_view modifier : {"sync", "aligned", "u32"}) d.require(modifier);
    d.emit_nothing();
  } else if (opcode == "griddepcontrol") {
    decode_overlap(d);
  } else if (opcode == "nanosleep") {
    d.require("u32");
    d.emit([](Warp& warp, const Instruction&) { warp.polled = true; }, {}, {});
  } else {
    return decode_jump(d);
  }
  return true;
}

}  // namespace sim
