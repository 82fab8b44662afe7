// The blocks are laid out as in ggml-common.h. Each is copied to a local before it is unpacked, so
// that its loops have fixed lengths and cannot alias their output: that lets -O2 vectorize them.

#include "engine/checkpoint/gguf/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace sluice::engine::gguf {
namespace {

using kernels::DType;
using kernels::f16_to_float;
using kernels::integer_code;
using kernels::Offset;
using kernels::Quantization;
using kernels::QuantizedRow;
using kernels::ScaleType;

using F16 = std::uint16_t;
template <std::size_t Size>
using Bytes = std::array<std::uint8_t, Size>;

// The low nibbles are the first half of the codes, and the high nibbles the second.
template <std::size_t Size>
Bytes<2 * Size> split_nibbles(const Bytes<Size>& packed) {
  Bytes<2 * Size> codes;
  for (std::size_t i = 0; i < Size; ++i) {
    codes[i] = packed[i] & 15;
    codes[Size + i] = packed[i] >> 4;
  }
  return codes;
}

// Each bit of a byte, as bit 4 of a byte of its own.
constexpr auto kSpreadBits = [] {
  std::array<Bytes<8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) table[byte][bit] = (byte >> bit & 1) << 4;
  }
  return table;
}();

Bytes<32> five_bit_codes(const Bytes<16>& low, const Bytes<4>& high) {
  Bytes<32> codes = split_nibbles(low);
  for (int byte = 0; byte < 4; ++byte) {
    for (int bit = 0; bit < 8; ++bit) codes[8 * byte + bit] |= kSpreadBits[high[byte]][bit];
  }
  return codes;
}

// A block has the fields of the file, the format that they make, its codes(), and put_scales(),
// which fills in the scales of the row's `index`th block.

struct Q8Type0 {
  F16 scale;
  Bytes<32> values;  // two's complement

  static constexpr Quantization kFormat{integer_code(8), 32};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = f16_to_float(scale);
  }
  Bytes<32> codes() const {
    Bytes<32> codes = values;
    for (std::uint8_t& code : codes) code ^= 0x80;
    return codes;
  }
};

struct Q4Type0 {
  F16 scale;
  Bytes<16> nibbles;

  static constexpr Quantization kFormat{integer_code(4), 32};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = f16_to_float(scale);
  }
  Bytes<32> codes() const { return split_nibbles(nibbles); }
};

struct Q4Type1 {
  F16 scale;
  F16 minimum;
  Bytes<16> nibbles;

  static constexpr Quantization kFormat{integer_code(4), 32, ScaleType::kF16, Offset::kMinimum};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = f16_to_float(scale);
    row.offsets[index] = f16_to_float(minimum);
  }
  Bytes<32> codes() const { return split_nibbles(nibbles); }
};

struct Q5Type0 {
  F16 scale;
  Bytes<4> fifth_bits;
  Bytes<16> nibbles;

  static constexpr Quantization kFormat{integer_code(5), 32};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = f16_to_float(scale);
  }
  Bytes<32> codes() const { return five_bit_codes(nibbles, fifth_bits); }
};

struct Q5Type1 {
  F16 scale;
  F16 minimum;
  Bytes<4> fifth_bits;
  Bytes<16> nibbles;

  static constexpr Quantization kFormat{integer_code(5), 32, ScaleType::kF16, Offset::kMinimum};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = f16_to_float(scale);
    row.offsets[index] = f16_to_float(minimum);
  }
  Bytes<32> codes() const { return five_bit_codes(nibbles, fifth_bits); }
};

struct Mxfp4 {
  std::byte scale;
  Bytes<16> nibbles;

  static constexpr Quantization kFormat{kernels::kE2M1, 32, ScaleType::kE8M0};
  void put_scales(const QuantizedRow& row, int index) const {
    row.scales[index] = decode_scale(ScaleType::kE8M0, &scale);
  }
  Bytes<32> codes() const { return split_nibbles(nibbles); }
};

// What Q4_K and Q5_K begin with: 6-bit scales and minimums for 8 groups. Those of the first four
// are the low bits of bytes 0 to 7. The others have their low nibbles in bytes 8 to 11, and their
// top two bits in what the first four leave.
struct KScales {
  F16 super_scale;
  F16 super_minimum;  // is subtracted
  Bytes<12> packed;

  void put_scales(const QuantizedRow& row, int index) const {
    row.super_scales[index] = f16_to_float(super_scale);
    row.super_minimums[index] = -f16_to_float(super_minimum);
    const auto scales = row.scales.subspan(8 * index);
    const auto minimums = row.offsets.subspan(8 * index);
    for (int i = 0; i < 4; ++i) {
      scales[i] = packed[i] & 63;
      minimums[i] = packed[4 + i] & 63;
      scales[4 + i] = (packed[8 + i] & 15) | (packed[i] >> 6 << 4);
      minimums[4 + i] = (packed[8 + i] >> 4) | (packed[4 + i] >> 6 << 4);
    }
  }
};

// Each 32 bytes are the low nibbles of one group and the high nibbles of the next.
Bytes<256> group_nibbles(const Bytes<128>& packed) {
  Bytes<256> codes;
  for (int pair = 0; pair < 4; ++pair) {
    for (int i = 0; i < 32; ++i) {
      codes[64 * pair + i] = packed[32 * pair + i] & 15;
      codes[64 * pair + 32 + i] = packed[32 * pair + i] >> 4;
    }
  }
  return codes;
}

struct Q4K : KScales {
  Bytes<128> nibbles;

  static constexpr Quantization kFormat{integer_code(4), 32, ScaleType::kInt8, Offset::kMinimum,
                                        /*super_scales=*/true};
  Bytes<256> codes() const { return group_nibbles(nibbles); }
};

struct Q5K : KScales {
  Bytes<32> fifth_bits;  // bit g of byte i is for code i of group g
  Bytes<128> nibbles;

  static constexpr Quantization kFormat{integer_code(5), 32, ScaleType::kInt8, Offset::kMinimum,
                                        /*super_scales=*/true};
  Bytes<256> codes() const {
    Bytes<256> codes = group_nibbles(nibbles);
    for (int group = 0; group < 8; ++group) {
      const std::uint8_t bit = 1 << group;
      for (int i = 0; i < 32; ++i) codes[32 * group + i] |= (fifth_bits[i] & bit) != 0 ? 16 : 0;
    }
    return codes;
  }
};

// Each half has 64 bytes of nibbles, and 32 bytes with a pair of top bits for each quarter of it.
struct Q6K {
  std::array<Bytes<64>, 2> nibbles;
  std::array<Bytes<32>, 2> top_bits;
  std::array<std::int8_t, 16> scales;
  F16 super_scale;

  static constexpr Quantization kFormat{integer_code(6), 16, ScaleType::kInt8, Offset::kNone,
                                        /*super_scales=*/true};
  void put_scales(const QuantizedRow& row, int index) const {
    row.super_scales[index] = f16_to_float(super_scale);
    std::ranges::copy(scales, &row.scales[16 * index]);
  }
  Bytes<256> codes() const {
    Bytes<256> codes;
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < 32; ++i) {
        const std::uint8_t even = nibbles[half][i];
        const std::uint8_t odd = nibbles[half][32 + i];
        const std::uint8_t top = top_bits[half][i];
        codes[128 * half + i] = (even & 15) | (top << 4 & 0x30);
        codes[128 * half + 32 + i] = (odd & 15) | (top << 2 & 0x30);
        codes[128 * half + 64 + i] = (even >> 4) | (top & 0x30);
        codes[128 * half + 96 + i] = (odd >> 4) | (top >> 2 & 0x30);
      }
    }
    return codes;
  }
};

template <class Block>
void unpack(std::span<const std::byte> blocks, const QuantizedRow& row) {
  for (int index = 0; !blocks.empty(); ++index, blocks = blocks.subspan(sizeof(Block))) {
    Block block;
    std::memcpy(&block, blocks.data(), sizeof block);
    block.put_scales(row, index);
    const auto codes = block.codes();
    std::memcpy(&row.codes[index * codes.size()], codes.data(), codes.size());
  }
}

template <class Block, int Size>
constexpr TensorType quantized(std::uint32_t id, std::string_view name) {
  static_assert(sizeof(Block) == Size, "a block has no padding");
  return {id, name, sizeof(Block{}.codes()), Size, std::nullopt, Block::kFormat, unpack<Block>};
}

constexpr TensorType plain(std::uint32_t id, std::string_view name, DType type) {
  return {id, name, 1, static_cast<int>(size_of(type)), type};
}

constexpr std::array kTypes{plain(0, "F32", DType::kF32),      plain(1, "F16", DType::kF16),
                            plain(30, "BF16", DType::kBF16),   quantized<Q8Type0, 34>(8, "Q8_0"),
                            quantized<Q4Type0, 18>(2, "Q4_0"), quantized<Q4Type1, 20>(3, "Q4_1"),
                            quantized<Q5Type0, 22>(6, "Q5_0"), quantized<Q5Type1, 24>(7, "Q5_1"),
                            quantized<Q4K, 144>(12, "Q4_K"),   quantized<Q5K, 176>(13, "Q5_K"),
                            quantized<Q6K, 210>(14, "Q6_K"),   quantized<Mxfp4, 17>(39, "MXFP4")};

// Only to refuse them by name.
constexpr auto kOtherTypes = std::to_array<std::pair<std::uint32_t, const char*>>(
    {{9, "Q8_1"},    {10, "Q2_K"},    {11, "Q3_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"},
     {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"},
     {22, "IQ2_S"},  {23, "IQ4_XS"},  {24, "I8"},    {25, "I16"},    {26, "I32"},
     {27, "I64"},    {28, "F64"},     {29, "IQ1_M"}, {34, "TQ1_0"},  {35, "TQ2_0"},
     {40, "NVFP4"},  {41, "Q1_0"},    {42, "Q2_0"},  {43, "F8_E4M3"}});

}  // namespace

const TensorType& find_type(std::uint32_t id, const std::string& origin) {
  const auto* type = std::ranges::find(kTypes, id, &TensorType::id);
  if (type != kTypes.end()) return *type;
  std::string name = std::to_string(id);
  for (const auto& [other_id, other_name] : kOtherTypes) {
    if (other_id == id) name = other_name;
  }
  std::string supported;
  for (const TensorType& known : kTypes) supported.append(" ").append(known.name);
  throw Error("{} has type {}, which is not supported; these are:{}", origin, name, supported);
}

}  // namespace sluice::engine::gguf
