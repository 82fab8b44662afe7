// TMA: cp.async.bulk.tensor in tiled mode. A load's target holds poison until its mbarrier lands
// it, and a store happens in the wait that covers it.
#include <algorithm>
#include <cstring>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/machine/block.h"
#include "tests/gpusim/machine/tensor_map.h"

namespace sim {
namespace {

// A copy's operands. `immediate` and `mode` are the offsets of the box and of the barrier.
enum : U8 { kMap, kBox, kBarrier, kFirstCoordinate };

struct Box {
  bool operator==(const Box&) const = default;

  TensorMap map;
  std::array<S64, TensorMap::kMaxRank> corner;
  U32 shared;
};

TensorMap read_map(Warp& warp, int lane, Register address) {
  if (warp.at<U64>(address)[lane] % 64 != 0) {
    fail(FaultKind::kAlignment, lane, "misaligned address: a tensor map needs 64 bytes");
  }
  std::array<std::byte, 128> bytes;
  for (int at = 0; at < 128; at += kChunkBytes) {
    const Access chunk(warp, {Space::kGeneric, address, at}, bit(lane), kChunkBytes, Use::kRead);
    std::memcpy(&bytes[at], chunk[lane], kChunkBytes);
  }
  TensorMap map;
  std::memcpy(&map, bytes.data(), sizeof map);
  return map;
}

Box box_of(Warp& warp, int lane, const Instruction& instruction) {
  const std::vector<Register>& operands = instruction.operands;
  Box box{.map = read_map(warp, lane, operands[kMap]),
          .shared = warp.at<U32>(operands[kBox])[lane] + static_cast<U32>(instruction.immediate)};
  if (box.map.magic != TensorMap::kMagic || box.map.rank != operands.size() - kFirstCoordinate) {
    fail(FaultKind::kOther, lane, "bad copy: not a tensor map of this rank");
  }
  if (box.shared % 128 != 0) {
    fail(FaultKind::kAlignment, lane, "misaligned address: a box at {:#x}", box.shared);
  }
  for (int axis = 0; axis < box.map.rank; ++axis) {
    box.corner[axis] = warp.at<S32>(operands[kFirstCoordinate + axis])[lane];
  }
  return box;
}

// Sets the global address of a box's chunk, and returns how many of its bytes are in the tensor.
U32 locate_chunk(const Box& box, U64 number, U64& address) {
  const TensorMap& map = box.map;
  U64 element = number * kChunkBytes / map.strides[0];
  U64 bytes = kChunkBytes;
  address = map.address;
  for (int axis = 0; axis < map.rank; ++axis) {
    const U64 coordinate = box.corner[axis] + element % map.box[axis];
    if (coordinate >= map.sizes[axis]) return 0;
    if (axis == 0) bytes = std::min(bytes, (map.sizes[0] - coordinate) * map.strides[0]);
    address += coordinate * map.strides[axis];
    element /= map.box[axis];
  }
  return bytes;
}

std::vector<BulkChunk> start(Warp& warp, int lane, const Box& box, bool loads) {
  U64 box_bytes = box.map.strides[0];
  for (int axis = 0; axis < box.map.rank; ++axis) box_bytes *= box.map.box[axis];
  const U64 count = box_bytes / kChunkBytes;

  std::vector<BulkChunk> chunks;
  for (U64 first = 0; first < count; first += kLanes) {
    const LaneMask batch = kAllLanes >> (kLanes - std::min<U64>(count - first, kLanes));
    Lanes<U64> in_global{};
    Lanes<U64> in_shared{};
    Lanes<U32> bytes{};
    LaneMask inside = 0;
    for (const int i : LanesOf(batch)) {
      bytes[i] = locate_chunk(box, first + i, in_global[i]);
      in_shared[i] = swizzled(box.shared + (first + i) * kChunkBytes, box.map.swizzle_bits);
      if (bytes[i] != 0) inside |= bit(i);
    }
    const Access global(warp, lane, Space::kGlobal, in_global, inside,
                        loads ? Use::kRead : Use::kWrite, &bytes);
    const Access shared(warp, lane, Space::kShared, in_shared, batch,
                        loads ? Use::kCopyStart : Use::kRead);
    global.check_races();
    loads ? shared.check_races() : shared.check_asynchronous_read();
    for (const int i : LanesOf(batch)) {
      if (loads) std::memset(shared[i], kPoison, kChunkBytes);
      chunks.push_back({bytes[i] != 0 ? global[i] : nullptr, shared.shared_address(i), bytes[i]});
    }
  }
  return chunks;
}

void start_load(Warp& warp, const Instruction& instruction) {
  for (const int lane : LanesOf(warp.active)) {
    const U32 barrier = warp.at<U32>(instruction.operands[kBarrier])[lane] + instruction.mode;
    warp.block->mbarriers.find(lane, barrier)
        .add_copy(warp, start(warp, lane, box_of(warp, lane, instruction), true));
  }
}

// CUTLASS has a whole warp issue one store. Such twins write the same bytes, which is no race.
void start_store(Warp& warp, const Instruction& instruction) {
  std::optional<Box> last_box;
  std::vector<BulkChunk> chunks;
  for (const int lane : LanesOf(warp.active)) {
    const Box box = box_of(warp, lane, instruction);
    if (box != last_box) chunks = start(warp, lane, box, false);
    last_box = box;
    warp.in_flight.bulk_stores.push_back(
        {lane, warp.in_flight.store_groups[lane], warp.block->clocks.tick(), chunks});
  }
}

void commit_group(Warp& warp, const Instruction& /*instruction*/) {
  for (const int lane : LanesOf(warp.active)) ++warp.in_flight.store_groups[lane];
}

// `mode` groups may stay pending.
void wait_for_groups(Warp& warp, const Instruction& instruction) {
  Block& block = *warp.block;
  const auto is_due = [&](const PendingStore& store) {
    return (warp.active & bit(store.lane)) != 0 &&
           warp.in_flight.store_groups[store.lane] - store.group > instruction.mode;
  };
  for (const PendingStore& store : warp.in_flight.bulk_stores) {
    if (!is_due(store)) continue;
    for (const BulkChunk& chunk : store.chunks) {
      if (chunk.bytes != 0) std::memcpy(chunk.global, &block.shared[chunk.shared], chunk.bytes);
      if (!block.launch().checks) continue;
      block.shared_races.end_read(warp, store.lane, chunk.shared, store.start_time);
    }
  }
  std::erase_if(warp.in_flight.bulk_stores, is_due);
}

// It moves nothing that a program can see, but its range must be aligned and exist.
void check_prefetch(Warp& warp, const Instruction& instruction) {
  for (const int lane : LanesOf(warp.active)) {
    const U32 bytes = warp.at<U32>(instruction.operands[0])[lane];
    const U64 address = warp.at<U64>(instruction.operands[1])[lane] + instruction.immediate;
    if ((address | bytes) % kChunkBytes != 0) {
      fail(FaultKind::kAlignment, lane, "misaligned address: {} bytes at {:#x}", bytes, address);
    }
    const Region* region = warp.block->launch().memory->find(address);
    if (region == nullptr || !region->holds(address, bytes)) {
      fail(FaultKind::kAddress, lane, "out of bounds: a prefetch of {} bytes", bytes);
    }
  }
}

void decode_copy(Decoder& d) {
  d.require("tensor");
  d.take("tile");
  const std::size_t rank = 1 + d.require_any({"1d", "2d", "3d", "4d", "5d"});
  const bool loads = d.require_any({"bulk_group", "mbarrier::complete_tx::bytes"}) == 1;
  d.require("global");
  d.require_any({"shared::cta", "shared::cluster"});
  d.expect_operands((loads ? 3 : 2) + take_cache_hints(d));

  const std::vector<Operand>& tensor = d.operand(loads ? 1 : 0).items;
  if (tensor.size() != 2 || tensor[1].items.size() != rank) unsupported("unknown form of tensor");
  const Access::Address box = d.address(loads ? 0 : 1, Space::kShared);
  const Access::Address barrier = loads ? d.address(2, Space::kShared) : box;
  Decoder::Registers sources{d.source(tensor[0], 8), box.base, barrier.base};
  for (const Operand& coordinate : tensor[1].items) sources.push_back(d.source(coordinate, 4));
  Instruction& copy = d.emit_reported(loads ? start_load : start_store, {}, sources);
  copy.immediate = box.offset;
  copy.mode = barrier.offset;
}

}  // namespace

bool decode_bulk_copy(Decoder& d) {
  if (d.opcode() != "cp" || !d.take("bulk")) return false;
  d.require("async");
  if (d.take("commit_group")) {
    d.emit(commit_group, {}, {});
  } else if (d.take("wait_group")) {
    d.take("read");
    const U64 pending = d.integer(0);
    d.emit(wait_for_groups, {}, {}).mode = pending;
  } else if (d.take("prefetch")) {
    d.require("L2");
    d.require("global");
    d.emit(check_prefetch, {}, {d.source(1, 4), d.address(0, Space::kGlobal).base}).immediate =
        d.address(0, Space::kGlobal).offset;
  } else {
    decode_copy(d);
  }
  return true;
}

}  // namespace sim
