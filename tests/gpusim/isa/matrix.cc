// mma, and the loads and stores that feed it.
#include "tests/gpusim/isa/matrix.h"

#include <cstring>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/isa/tiles.h"
#include "tests/gpusim/isa/types.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

// Operands: D (4), A (2 x kDepth), B (kDepth) and C (4).
template <bool kBrain, int kDepth>
void multiply(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  ++warp.block->tally.sites[instruction.site].mma;
  const Register* const d = instruction.operands.data();
  const Register* const c = d + 4 + 3 * kDepth;
  std::array<const Tile*, 3 * kDepth> tiles;
  for (int i = 0; i < 3 * kDepth; ++i) tiles[i] = &tile_in(warp, d[4 + i]);
  Sums sums = multiply_tiles<kBrain, kDepth>(&tiles[0], &tiles[2 * kDepth]);
  for (int i = 0; i < 4; ++i) add_to(sums[i], warp.at<float>(c[i]));
  for (int i = 0; i < 4; ++i) warp.at<float>(d[i]) = sums[i];
}

// Lanes 8i to 8i + 7 give the rows of tile i. `mode` asks for transposition.
void load_tiles(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  const Access rows(warp, address_of(instruction), kAllLanes >> (kLanes - 8 * instruction.results),
                    16, Use::kWarpRead);
  rows.check_races();
  for (int i = 0; i < instruction.results; ++i) {
    Tile& tile = tile_in(warp, instruction.operands[i]);
    for (int row = 0; row < 8; ++row) std::memcpy(&tile[8 * row], rows[8 * i + row], 16);
    if (instruction.mode != 0) tile = transposed(tile);
  }
}

void store_tiles(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  const int count = static_cast<int>(instruction.operands.size()) - 1;
  const Access rows(warp, address_of(instruction), kAllLanes >> (kLanes - 8 * count), 16,
                    Use::kWrite);
  rows.check_races();
  for (int i = 0; i < count; ++i) {
    Tile tile = tile_in(warp, instruction.operands[i]);
    if (instruction.mode != 0) tile = transposed(tile);
    for (int row = 0; row < 8; ++row) std::memcpy(rows[8 * i + row], &tile[8 * row], 16);
  }
}

void transpose_tile(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  tile_in(warp, instruction.operands[0]) = transposed(tile_in(warp, instruction.operands[1]));
}

Instruction& decode_mma(Decoder& d) {
  if (d.take("m16n8k32")) return decode_narrow_mma(d, 32);
  if (d.take("m16n8k64")) return decode_narrow_mma(d, 64);
  const std::size_t depth = 1 + d.require_any({"m16n8k8", "m16n8k16"});
  for (const std::string_view modifier : {"row", "col", "f32", "f32"}) d.require(modifier);
  const Type type = d.take_type();
  require_type(type, {Type::kF16, Type::kBF16});
  require_type(d.take_type(), {type});

  d.expect_operands(4);
  Decoder::Registers results;
  Decoder::Registers sources;
  add_fragment(d, 0, 4, results);
  add_fragment(d, 1, 2 * depth, sources);
  add_fragment(d, 2, depth, sources);
  add_fragment(d, 3, 4, sources);
  constexpr std::array<Handler, 4> kHandlers{multiply<false, 1>, multiply<false, 2>,
                                             multiply<true, 1>, multiply<true, 2>};
  return d.emit_reported(kHandlers[(type == Type::kBF16 ? 2 : 0) + depth - 1], results, sources);
}

Instruction& decode_transfer(Decoder& d) {
  d.require("m8n8");
  d.require("b16");
  d.expect_operands(2);
  const bool loads = d.opcode() == "ldmatrix";
  Decoder::Registers tiles;
  add_fragment(d, loads ? 0 : 1, std::size_t{1} << d.require_any({"x1", "x2", "x4"}), tiles);
  const Access::Address rows = d.address(loads ? 1 : 0, d.take_space());
  Instruction& transfer = loads ? emit_access(d, load_tiles, tiles, {}, rows)
                                : emit_access(d, store_tiles, {}, tiles, rows);
  transfer.mode = d.take("trans") ? 1 : 0;
  return transfer;
}

Instruction& decode_movmatrix(Decoder& d) {
  for (const std::string_view modifier : {"m8n8", "trans", "b16"}) d.require(modifier);
  return d.emit(transpose_tile, {d.result(0, 4)}, {d.source(1, 4)});
}

}  // namespace

void add_fragment(Decoder& d, std::size_t index, std::size_t size, Decoder::Registers& registers) {
  const std::vector<Operand> elements = d.elements(index);
  if (elements.size() != size) unsupported("a fragment of the wrong size");
  for (const Operand& element : elements) {
    registers.push_back(index == 0 ? d.result(element, 4) : d.source(element, 4));
  }
}

bool decode_matrix(Decoder& d) {
  const auto decode = d.opcode() == "mma"         ? decode_mma
                      : d.opcode() == "ldmatrix"  ? decode_transfer
                      : d.opcode() == "stmatrix"  ? decode_transfer
                      : d.opcode() == "movmatrix" ? decode_movmatrix
                                                  : nullptr;
  if (decode == nullptr) return false;
  d.require("sync");
  d.require("aligned");
  const Register everyone = d.constant(kAllLanes);
  decode(d).members = everyone;
  return true;
}

}  // namespace sim
