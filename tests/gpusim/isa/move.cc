// mov, with its packing and unpacking, and conversions between address spaces.
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

// Parts are `mode` bits each, the lowest first.
template <class T>
void pack(Warp& warp, const Instruction& instruction) {
  const U32 mask = ~0U >> (32 - instruction.mode);
  Lanes<T> whole{};
  for (std::size_t i = 1; i < instruction.operands.size(); ++i) {
    const Lanes<U32>& part = warp.at<U32>(instruction.operands[i]);
    const U32 shift = (i - 1) * instruction.mode;
    for (int lane = 0; lane < kLanes; ++lane) whole[lane] |= T{part[lane] & mask} << shift;
  }
  warp.write(instruction.operands[0], whole);
}

template <class T>
void unpack(Warp& warp, const Instruction& instruction) {
  const Lanes<T> whole = warp.at<T>(instruction.operands.back());
  for (U32 i = 0; i < instruction.results; ++i) {
    const U32 shift = i * instruction.mode;
    Lanes<U32> part;
    for (int lane = 0; lane < kLanes; ++lane) part[lane] = whole[lane] >> shift;
    warp.write(instruction.operands[i], part);
  }
}

void decode_mov(Decoder& d) {
  const int bytes = size_of(d.take_type());
  d.expect_operands(2);
  const std::vector<Operand> to = d.elements(0);
  const std::vector<Operand> from = d.elements(1);
  const int parts = static_cast<int>(to.size() * from.size());
  if (parts == 0 || bytes % parts != 0 || (to.size() > 1 && from.size() > 1)) {
    unsupported("unknown form of packing");
  }

  Decoder::Registers results;
  Decoder::Registers sources;
  for (const Operand& each : from) sources.push_back(d.source(each, bytes / from.size()));
  for (const Operand& each : to) results.push_back(d.result(each, bytes / to.size()));
  Handler execute = copying(bytes).execute;
  if (from.size() > 1) execute = bytes == 8 ? pack<U64> : pack<U32>;
  if (to.size() > 1) execute = bytes == 8 ? unpack<U64> : unpack<U32>;
  d.emit(execute, results, sources).mode = 8 * bytes / parts;
}

void decode_cvta(Decoder& d) {
  const bool from_generic = d.take("to");
  const U64 window = window_of(d.take_space());
  d.require("u64");
  d.expect_operands(2);
  d.emit(lanewise([](U64 a, U64 b) { return a + b; }).execute, {d.result(0, 8)},
         {d.source(1, 8), d.constant(from_generic ? -window : window, 8)});
}

// The only block of a cluster has rank 0, and its addresses map to themselves.
void decode_mapa(Decoder& d) {
  d.require("shared::cluster");
  d.require("u32");
  d.apply([](U32 address, U32 rank) { return rank == 0 ? address : 0; });
}

}  // namespace

bool decode_move(Decoder& d) {
  if (d.opcode() == "mov") {
    decode_mov(d);
  } else if (d.opcode() == "cvta") {
    decode_cvta(d);
  } else if (d.opcode() == "mapa") {
    decode_mapa(d);
  } else {
    return false;
  }
  return true;
}

}  // namespace sim
