// mma on values of 8 and 4 bits, with and without block scales.
//
// Every fragment is made of tiles of 8 rows and 16 bytes, one to a register: lane l holds the
// (l % 4)th word of row l / 4, with lower columns in lower bits. So here too, a register's 128
// bytes are the tile itself, row by row.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "tests/gpusim/isa/floats.h"
#include "tests/gpusim/isa/matrix.h"
#include "tests/gpusim/isa/tiles.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

enum class Element : std::uint8_t { kS8, kE4M3, kS4, kE2M1 };

constexpr int bits_of(Element element) { return element <= Element::kE4M3 ? 8 : 4; }
constexpr bool is_integer(Element element) {
  return element == Element::kS8 || element == Element::kS4;
}

template <Element kElement>
float value_of(U32 code) {
  switch (kElement) {
    case Element::kS8: return static_cast<S8>(code);
    case Element::kS4: return static_cast<float>(static_cast<S8>(code << 4) >> 4);
    case Element::kE4M3: return from_e4m3(code);
    default: return from_f16((code & 8) << 12 | (code & 7) << 9) * 0x1p14F;
  }
}

// An operand with a row for each m or n. Its registers run down the rows first.
template <Element kElement, int kRows>
struct Values {
  static constexpr int kBits = bits_of(kElement);
  static constexpr int kDepth = 256 / kBits;

  explicit Values(const Tile* const* tiles) {
    for (int tile = 0; tile < kRows / 4; ++tile) {
      const auto* bytes = reinterpret_cast<const U8*>(tiles[tile]->data());
      std::array<float, 8 * kDepth / 2> flat;
      for (std::size_t i = 0; i < 128; ++i) {
        if constexpr (kBits == 8) {
          flat[i] = value_of<kElement>(bytes[i]);
        } else {
          flat[2 * i] = value_of<kElement>(bytes[i] & 15);
          flat[2 * i + 1] = value_of<kElement>(bytes[i] >> 4);
        }
      }
      for (int row = 0; row < 8; ++row) {
        std::copy_n(&flat[row * kDepth / 2], kDepth / 2,
                    &at[tile % (kRows / 8) * 8 + row][tile / (kRows / 8) * kDepth / 2]);
      }
    }
  }

  std::array<std::array<float, kDepth>, kRows> at;
};

// Block scales, in Instruction::mode: how many bytes a row has, and their type.
constexpr U32 kScaleCountMask = 7;
constexpr U32 kScalesAreE4M3 = 8;

double scale_of(U32 byte, U32 mode) {
  if ((mode & kScalesAreE4M3) != 0) return from_e4m3(byte & 0x7f);
  if (byte == 0xff) return std::numeric_limits<double>::quiet_NaN();
  return std::bit_cast<double>((U64{byte} + 1023 - 127) << 52);
}

// Each operand has a register of scales and two selectors. With selectors of 0, the scales of A's
// row m come from lane m % 8 * 4 + m / 8, and those of B's from lane n * 4, from byte 0 on.
std::array<double, 16> block_scales(const Warp& warp, const Instruction& instruction, int operand,
                                    int block) {
  std::array<double, 16> scales;
  scales.fill(1);
  if (instruction.mode == 0) return scales;
  const Register* const sources = &instruction.operands[14 + 3 * operand];
  if (((warp.at<U32>(sources[1])[0] | warp.at<U32>(sources[2])[0]) & 0xffff) != 0) {
    fail(FaultKind::kOther, 0, "unsupported: a selector of block scales other than 0");
  }
  for (int row = 0; row < 16; ++row) {
    const U32 word = warp.at<U32>(sources[0])[row % 8 * 4 + row / 8];
    scales[row] = scale_of(word >> 8 * block & 0xff, instruction.mode);
  }
  return scales;
}

using Eight = float __attribute__((vector_size(32)));

// The operands of one instruction, from their tiles.
template <Element kElement>
class Product {
 public:
  static constexpr int kDepth = Values<kElement, 16>::kDepth;

  Product(const Tile* const* a, const Tile* const* b) : a_(a) {
    const Values<kElement, 8> rows(b);
    for (int n = 0; n < 8; ++n) {
      for (int k = 0; k < kDepth; ++k) columns_[k][n] = rows.at[n][k];
    }
  }

  // Over one of `blocks` equal parts of k.
  std::array<Eight, 16> sums(int block, int blocks) const {
    std::array<Eight, 16> rows{};
    for (int k = block * kDepth / blocks; k < (block + 1) * kDepth / blocks; ++k) {
#pragma GCC unroll 16
      for (int m = 0; m < 16; ++m) rows[m] += a_.at[m][k] * columns_[k];
    }
    return rows;
  }

 private:
  Values<kElement, 16> a_;
  std::array<Eight, kDepth> columns_;
};

// What `lane` holds of 16 x 8 values in its register `i`.
template <class Rows>
float element_of(const Rows& rows, int i, int lane) {
  return rows[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2];
}

// Operands: D (4), A (4), B (2), C (4), and any scales. One instruction's integer sums are below
// 2^24, and so exact in f32.
template <Element kElement>
void multiply(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  ++warp.block->tally.sites[instruction.site].mma;
  const Register* const d = instruction.operands.data();
  std::array<const Tile*, 6> tiles{};
  for (int i = 0; i < 6; ++i) tiles[i] = &tile_in(warp, d[4 + i]);
  const Product<kElement> product(&tiles[0], &tiles[4]);

  std::array<std::array<float, 8>, 16> products{};
  const int blocks = std::max<int>(instruction.mode & kScaleCountMask, 1);
  for (int block = 0; block < blocks; ++block) {
    const std::array<Eight, 16> sums = product.sums(block, blocks);
    const std::array<double, 16> of_a = block_scales(warp, instruction, 0, block);
    const std::array<double, 16> of_b = block_scales(warp, instruction, 1, block);
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) {
        products[m][n] += static_cast<float>(sums[m][n] * of_a[m] * of_b[n]);
      }
    }
  }

  using Sum = std::conditional_t<is_integer(kElement), S32, float>;
  std::array<Lanes<Sum>, 4> results;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      results[i][lane] =
          warp.at<Sum>(d[10 + i])[lane] + static_cast<Sum>(element_of(products, i, lane));
    }
  }
  for (int i = 0; i < 4; ++i) warp.at<Sum>(d[i]) = results[i];
}

// Only the combinations that the manual lists.
U32 take_block_scales(Decoder& d, Element element) {
  if (element == Element::kE4M3 && d.take("block_scale")) {
    d.require("kind::mxf8f6f4");
    d.take("scale_vec::1X");
    d.require("ue8m0");
    return 1;
  }
  if (element != Element::kE2M1) return 0;
  d.require("block_scale");
  d.require("kind::mxf4nvf4");
  const bool per_16 = d.require_any({"scale_vec::2X", "scale_vec::4X"}) == 1;
  d.require(per_16 ? "ue4m3" : "ue8m0");
  return per_16 ? 4 | kScalesAreE4M3 : 2;
}

}  // namespace

Sums multiply_e4m3_tiles(const Tile* const* a, const Tile* const* b) {
  const std::array<Eight, 16> rows = Product<Element::kE4M3>(a, b).sums(0, 1);
  Sums sums;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) sums[i][lane] = element_of(rows, i, lane);
  }
  return sums;
}

Instruction& decode_narrow_mma(Decoder& d, int depth) {
  constexpr std::array<std::string_view, 4> kNames{"s8", "e4m3", "s4", "e2m1"};
  constexpr std::array<Handler, 4> kHandlers{multiply<Element::kS8>, multiply<Element::kE4M3>,
                                             multiply<Element::kS4>, multiply<Element::kE2M1>};
  const int first = depth == 32 ? 0 : 2;
  const int index = first + d.require_any({kNames[first], kNames[first + 1]});
  const auto element = static_cast<Element>(index);
  const std::string_view sum = is_integer(element) ? "s32" : "f32";
  for (const std::string_view modifier : {kNames[index], sum, sum}) d.require(modifier);
  d.require("row");
  d.require("col");
  const U32 scales = take_block_scales(d, element);

  d.expect_operands(scales == 0 ? 4 : 8);
  constexpr std::array<std::size_t, 8> kSizes{4, 4, 2, 4, 1, 2, 1, 2};
  Decoder::Registers results;
  Decoder::Registers sources;
  for (std::size_t operand = 0; operand < d.operand_count(); ++operand) {
    add_fragment(d, operand, kSizes[operand], operand == 0 ? results : sources);
  }
  Instruction& instruction = d.emit_reported(kHandlers[index], results, sources);
  instruction.mode = scales;
  return instruction;
}

}  // namespace sim
