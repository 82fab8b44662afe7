// cp.async. A copy happens as late as is legal, in the wait that covers it. Until then its target
// holds poison.
#include <cstring>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

// Operands: the source's base and offset, the bytes to read, the target's base. `mode` is the size.
void start_copy(Warp& warp, const Instruction& instruction) {
  const int bytes = static_cast<int>(instruction.mode);
  const Lanes<U32>& source_bytes = warp.at<U32>(instruction.operands[2]);
  LaneMask reading = 0;
  for (const int lane : LanesOf(warp.active)) {
    if (source_bytes[lane] > instruction.mode) {
      fail(FaultKind::kOther, lane, "bad copy: a source of {} bytes", source_bytes[lane]);
    }
    if (source_bytes[lane] != 0) reading |= bit(lane);
  }

  const Access::Address source{Space::kGlobal, instruction.operands[0],
                               warp.at<S64>(instruction.operands[1])[0]};
  const Access from(warp, source, reading, bytes, Use::kRead, &source_bytes);
  const Access to(warp, address_of(instruction), warp.active, bytes, Use::kCopyStart);
  from.check_races();
  to.check_races();
  for (const int lane : LanesOf(warp.active)) {
    for (int i = 0; i < bytes; i += 4) std::memset(to[lane] + i, kPoison, 4);
    warp.copies.push_back({source_bytes[lane] != 0 ? from[lane] : nullptr,
                           static_cast<U32>(to[lane] - warp.block->shared.data()),
                           warp.committed_groups[lane], static_cast<U8>(lane),
                           static_cast<U8>(bytes), static_cast<U8>(source_bytes[lane])});
  }
}

void commit_group(Warp& warp, const Instruction& /*instruction*/) {
  for (const int lane : LanesOf(warp.active)) ++warp.committed_groups[lane];
}

void finish(const Warp& warp, const PendingCopy& copy) {
  Block& block = *warp.block;
  std::byte* const to = &block.shared[copy.to];
  if (copy.source_bytes == 16) [[likely]] {
    std::memcpy(to, copy.from, 16);
  } else {
    std::memset(to, 0, copy.bytes);
    if (copy.from != nullptr) std::memcpy(to, copy.from, copy.source_bytes);
  }
  if (block.launch().checks) {
    block.shared_races.check(warp, copy.lane, copy.to, copy.bytes, Use::kCopyEnd);
  }
}

// `mode` groups may stay pending.
void wait_for_groups(Warp& warp, const Instruction& instruction) {
  std::size_t kept = 0;
  for (const PendingCopy& copy : warp.copies) {
    if ((warp.active & bit(copy.lane)) != 0 &&
        copy.group + instruction.mode < warp.committed_groups[copy.lane]) {
      finish(warp, copy);
    } else {
      warp.copies[kept++] = copy;
    }
  }
  warp.copies.resize(kept);
}

void decode_copy(Decoder& d) {
  const bool past_l1 = d.require_any({"ca", "cg"}) == 1;
  d.require_any({"shared", "shared::cta"});
  d.require("global");
  const U64 bytes = d.integer(2);
  if (bytes != 16 && (past_l1 || (bytes != 4 && bytes != 8))) unsupported("unknown size of copy");

  Register source_bytes = d.constant(bytes);
  if (const std::size_t hints = take_cache_hints(d); d.operand_count() != 3 + hints) {
    d.expect_operands(4 + hints);
    const Register given = d.source(3, 4);
    source_bytes =
        !d.is_predicate(d.operand(3))
            ? given
            : d.compute(lanewise([](bool ignored, U32 all) { return ignored ? 0 : all; }),
                        {given, source_bytes});
  }
  const Access::Address from = d.address(1, Space::kGlobal);
  const Access::Address to = d.address(0, Space::kShared);
  emit_access(d, start_copy, {}, {from.base, d.constant(from.offset, 8), source_bytes}, to).mode =
      bytes;
}

}  // namespace

bool decode_async_copy(Decoder& d) {
  if (d.opcode() != "cp") return false;
  d.require("async");
  if (d.take("commit_group")) {
    d.emit(commit_group, {}, {});
  } else if (d.take("wait_group")) {
    const U64 pending = d.integer(0);
    d.emit(wait_for_groups, {}, {}).mode = pending;
  } else if (d.take("wait_all")) {
    d.emit_helper(commit_group, {}, {});
    d.emit(wait_for_groups, {}, {});
  } else {
    decode_copy(d);
  }
  return true;
}

}  // namespace sim
