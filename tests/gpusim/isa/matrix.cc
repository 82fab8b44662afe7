// Tensor-core products and the loads that feed them.
//
// Every fragment of 16-bit values is made of 8 x 8 tiles, one to a register: lane l holds elements
// (l / 4, l % 4 * 2) and the next. So a register's 128 bytes are the tile itself, row by row.
#include <cmath>
#include <cstring>

#include "tests/gpusim/isa/floats.h"
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/isa/types.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

using Row = float __attribute__((vector_size(32)));
using Tile = std::array<U16, 64>;

void require_whole_warp(const Warp& warp) {
  if (warp.active == kAllLanes) return;
  fail(FaultKind::kOther, warp.first_active(),
       "divergence: only lanes {:#010x} reach an instruction of the whole warp", warp.active);
}

Tile& tile_in(const Warp& warp, Register which) {
  return *reinterpret_cast<Tile*>(warp.registers + which);
}

// Three perfect shuffles transpose an 8 x 8 matrix, and each of them vectorizes.
Tile transposed(Tile tile) {
  for (int round = 0; round < 3; ++round) {
    Tile shuffled;
    for (int i = 0; i < 32; ++i) {
      shuffled[2 * i] = tile[i];
      shuffled[2 * i + 1] = tile[32 + i];
    }
    tile = shuffled;
  }
  return tile;
}

template <bool kBrain>
void widen(const Tile& tile, float* __restrict out) {
  for (int i = 0; i < 64; ++i) out[i] = kBrain ? from_bf16(tile[i]) : from_f16(tile[i]);
}

// m16n8, with `kDepth` tiles along k. Operands: D (4), A (2 x kDepth, rows first), B (kDepth, as
// n x k) and C (4). Products are summed from zero in f32 and then added to C. Hardware keeps other
// intermediate bits, so its last bits differ.
template <bool kBrain, int kDepth>
void multiply(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  ++warp.block->tally.sites[instruction.site].mma;
  const Register* const d = instruction.operands.data();
  const Register* const a = d + 4;
  const Register* const b = a + 2 * kDepth;
  const Register* const c = b + kDepth;

  std::array<Row, 8 * kDepth> b_rows;
  for (int i = 0; i < kDepth; ++i) {
    widen<kBrain>(transposed(tile_in(warp, b[i])), reinterpret_cast<float*>(&b_rows[8 * i]));
  }
  std::array<Lanes<float>, 4> out;
  for (int half = 0; half < 2; ++half) {
    std::array<Row, 8> sums{};
    for (int i = 0; i < kDepth; ++i) {
      alignas(32) std::array<float, 64> a_tile;
      widen<kBrain>(tile_in(warp, a[2 * i + half]), a_tile.data());
      for (int k = 0; k < 8; ++k) {
        // The products are exact, so it does not matter whether the compiler fuses these.
#pragma GCC unroll 8
        for (int m = 0; m < 8; ++m) sums[m] += a_tile[8 * m + k] * b_rows[8 * i + k];
      }
    }
    const std::array<Row, 8> done = sums;
    const auto* const pairs = reinterpret_cast<const float*>(done.data());
    const Lanes<float>& even = warp.at<float>(c[2 * half]);
    const Lanes<float>& odd = warp.at<float>(c[2 * half + 1]);
    for (int lane = 0; lane < kLanes; ++lane) {
      out[2 * half][lane] = even[lane] + pairs[2 * lane];
      out[2 * half + 1][lane] = odd[lane] + pairs[2 * lane + 1];
    }
  }
  for (int i = 0; i < 4; ++i) warp.write(d[i], out[i]);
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

void transpose_tile(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  tile_in(warp, instruction.operands[0]) = transposed(tile_in(warp, instruction.operands[1]));
}

void add_fragment(Decoder& d, std::size_t index, std::size_t size, Decoder::Registers& registers) {
  const std::vector<Operand> elements = d.elements(index);
  if (elements.size() != size) unsupported("a fragment of the wrong size");
  for (const Operand& element : elements) {
    registers.push_back(index == 0 ? d.result(element, 4) : d.source(element, 4));
  }
}

Instruction& decode_mma(Decoder& d) {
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

Instruction& decode_ldmatrix(Decoder& d) {
  d.require("m8n8");
  d.require("b16");
  d.expect_operands(2);
  Decoder::Registers results;
  add_fragment(d, 0, std::size_t{1} << d.require_any({"x1", "x2", "x4"}), results);
  Instruction& load = emit_access(d, load_tiles, results, {}, d.address(1, d.take_space()));
  load.mode = d.take("trans") ? 1 : 0;
  return load;
}

Instruction& decode_movmatrix(Decoder& d) {
  for (const std::string_view modifier : {"m8n8", "trans", "b16"}) d.require(modifier);
  return d.emit(transpose_tile, {d.result(0, 4)}, {d.source(1, 4)});
}

}  // namespace

bool decode_matrix(Decoder& d) {
  const auto decode = d.opcode() == "mma"         ? decode_mma
                      : d.opcode() == "ldmatrix"  ? decode_ldmatrix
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
