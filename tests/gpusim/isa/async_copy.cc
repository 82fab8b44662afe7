// cp.async. A copy happens as late as is legal, in the wait that covers it, be that a wait for
// an mbarrier. Until then its target holds poison.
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
  const U32 most = instruction.mode;
  const LaneMask reading = warp.active & lanes_where([&](int i) { return source_bytes[i] != 0; });
  for (const int lane :
       LanesOf(warp.active & lanes_where([&](int i) { return source_bytes[i] > most; }))) {
    fail(FaultKind::kOther, lane, "bad copy: a source of {} bytes", source_bytes[lane]);
  }

  const Access::Address source{Space::kGlobal, instruction.operands[0],
                               warp.at<S64>(instruction.operands[1])[0]};
  const Access from(warp, source, reading, bytes, Use::kRead, &source_bytes);
  const Access to(warp, address_of(instruction), warp.active, bytes, Use::kCopyStart);
  from.check_races();
  to.check_races();

  PendingCopy& copy = warp.in_flight.add_copy();
  copy.lanes = warp.active;
  copy.bytes = bytes;
  copy.group = warp.in_flight.copy_groups;
  copy.source_bytes = source_bytes;
  for (const int lane : LanesOf(reading)) {
    copy.from[lane] = from[lane];
    __builtin_prefetch(from[lane]);
  }
  for (const int lane : LanesOf(warp.active)) {
    copy.to[lane] = to[lane];
    if (bytes == kChunkBytes) [[likely]] {
      std::memset(copy.to[lane], kPoison, kChunkBytes);
    } else {
      std::memset(copy.to[lane], kPoison, bytes);
    }
  }
}

void commit_group(Warp& warp, const Instruction& /*instruction*/) {
  for (int lane = 0; lane < kLanes; ++lane)
    warp.in_flight.copy_groups[lane] += warp.active >> lane & 1;
}

void finish(const Warp& warp, const PendingCopy& copy, LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) {
    const U32 source_bytes = copy.source_bytes[lane];
    if (source_bytes == kChunkBytes) [[likely]] {
      std::memcpy(copy.to[lane], copy.from[lane], kChunkBytes);
    } else {
      std::memset(copy.to[lane], 0, copy.bytes);
      if (source_bytes != 0) std::memcpy(copy.to[lane], copy.from[lane], source_bytes);
    }
  }
  Block& block = *warp.block;
  for (const int lane : LanesOf(block.launch().checks ? lanes : 0)) {
    block.shared_races.check(warp, lane, copy.to[lane] - block.shared.data(), copy.bytes,
                             Use::kCopyEnd);
  }
}

// `mode` groups may stay pending.
void wait_for_groups(Warp& warp, const Instruction& instruction) {
  const Lanes<U32>& committed = warp.in_flight.copy_groups;
  const U32 allowed = instruction.mode;
  for (PendingCopy& copy : warp.in_flight.copies) {
    const LaneMask due = copy.lanes & warp.active &
                         lanes_where([&](int i) { return committed[i] - copy.group[i] > allowed; });
    if (due != 0) finish(warp, copy, due);
    copy.lanes &= ~due;
  }
}

// Each lane arrives at the mbarrier, which takes over its copies as if they were bytes expected.
void arrive_after_copies(Warp& warp, const Instruction& instruction) {
  Block& block = *warp.block;
  const Access access(warp, address_of(instruction), warp.active, 8, Use::kAtomic);
  access.check_races();
  for (const int lane : LanesOf(warp.active)) {
    Mbarrier& barrier = block.mbarriers.find(lane, access.shared_address(lane));
    std::vector<BulkChunk> chunks;
    for (PendingCopy& copy : warp.in_flight.copies) {
      if ((copy.lanes & bit(lane)) == 0) continue;
      copy.lanes &= ~bit(lane);
      barrier.expect(copy.bytes);
      chunks.push_back({copy.from[lane], static_cast<U32>(copy.to[lane] - block.shared.data()),
                        copy.source_bytes[lane], static_cast<U8>(copy.bytes), /*by_tma=*/false});
    }
    if (!chunks.empty()) barrier.add_copy(warp, std::move(chunks));
    barrier.arrive(warp, lane, 1);
  }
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
  } else if (d.take("mbarrier")) {
    for (const std::string_view modifier : {"arrive", "noinc", "b64"}) d.require(modifier);
    emit_access(d, arrive_after_copies, {}, {}, d.address(0, d.take_space()));
  } else {
    decode_copy(d);
  }
  return true;
}

}  // namespace sim
