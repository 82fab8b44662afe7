#include "kernels/cpu/code_strips.h"

#include <array>
#include <cstring>

namespace sluice::kernels::cpu {
namespace {

// Lines of scales are laid out as lines of unquantized weights are.
std::size_t in_line(ScaleType type, int place) {
  return place_in_line(type == ScaleType::kBF16, place) * size_of(type);
}

ScaleType offset_type(const Quantization& format) {
  return format.offset == Offset::kZeroPoint ? ScaleType::kInt8 : format.scale;
}

constexpr int kSuperLineBytes = 2 * kStripRows;

template <int Width>
void pack_plane(int bits, const std::array<std::uint32_t, kBlockLines>& lines, std::byte* block) {
  if ((bits & Width) == 0) return;
  const Plane plane{bits, Width};
  std::array<std::uint32_t, Width> words{};
#pragma GCC unroll 8
  for (int line = 0; line < kBlockLines; ++line) {
    words[line * Width / 8] |= (lines[line] >> plane.lowest_bit() & plane.mask())
                               << plane.shift(line);
  }
#pragma GCC unroll 8
  for (int word = 0; word < Width; ++word) {
    std::memcpy(block + plane.offset(word * 8 / Width), &words[word], sizeof words[0]);
  }
}

void pack_block(int bits, std::span<const std::uint8_t> codes, std::byte* block) {
  std::array<std::uint32_t, kBlockLines> lines{};
  if (codes.size() >= kBlockInputs) {
    std::memcpy(lines.data(), codes.data(), kBlockInputs);
  } else {
    std::memcpy(lines.data(), codes.data(), codes.size());
  }
  pack_plane<8>(bits, lines, block);
  pack_plane<4>(bits, lines, block);
  pack_plane<2>(bits, lines, block);
  pack_plane<1>(bits, lines, block);
}

}  // namespace

void pack_codes(const CodeLayout& layout, const QuantizedRow& row, int place, std::byte* strip) {
  const Quantization& format = layout.format;
  const auto put = [&](ScaleType type, std::span<const float> values, int index, std::byte* line) {
    if (!values.empty()) encode_scale(type, values[index], line + in_line(type, place));
  };
  const int coded = static_cast<int>(row.codes.size());
  std::byte* chunk = strip;
  for (int first = 0; first < coded; first += kChunkInputs, chunk += layout.chunk_bytes()) {
    const int end = std::min(first + kChunkInputs, coded);
    put(ScaleType::kF16, row.super_scales, first / kSuperGroup, chunk);
    put(ScaleType::kF16, row.super_minimums, first / kSuperGroup, chunk + kSuperLineBytes);
    std::byte* scales = chunk + layout.groups_offset();
    for (int col = first; col < end; col += layout.group, scales += layout.group_bytes()) {
      const int group = format.group == 0 ? 0 : col / format.group;
      put(format.scale, row.scales, group, scales);
      put(offset_type(format), row.offsets, group, scales + layout.scale_bytes());
    }
    std::byte* block = chunk + layout.blocks_offset(layout.chunk_inputs(first)) + 4 * place;
    for (int col = first; col < end; col += kBlockInputs, block += layout.block_bytes()) {
      pack_block(format.code.bits, row.codes.subspan(col), block);
    }
  }
  put(ScaleType::kF32, row.factor, 0, strip + layout.factors_offset());
  for (int line = 0; line < format.outliers; ++line) {
    put(static_cast<ScaleType>(layout.outlier_type), row.outliers, line,
        strip + layout.outliers_offset() + line * kStripRows * size_of(layout.outlier_type));
  }
}

float coded_weight(const CodeLayout& layout, const std::byte* strip, int place, int col) {
  const Quantization& format = layout.format;
  const auto get = [&](ScaleType type, const std::byte* line) -> double {
    return decode_scale(type, line + in_line(type, place));
  };
  const int within = col % kChunkInputs;
  const std::byte* chunk = strip + col / kChunkInputs * layout.chunk_bytes();
  const auto super = [&](int offset) {
    return format.super_scales ? get(ScaleType::kF16, chunk + offset) : 1;
  };

  const std::byte* block = chunk + layout.blocks_offset(layout.chunk_inputs(col - within)) +
                           within / kBlockInputs * layout.block_bytes();
  const int line = col % kBlockInputs / 4;
  int code = 0;
  for (const int width : {8, 4, 2, 1}) {
    if ((format.code.bits & width) == 0) continue;
    const Plane plane{format.code.bits, width};
    const int byte = std::to_integer<int>(block[plane.offset(line) + 4 * place + col % 4]);
    code |= (byte >> plane.shift(line) & ((1 << width) - 1)) << plane.lowest_bit();
  }

  const std::byte* scales =
      chunk + layout.groups_offset() + within / layout.group * layout.group_bytes();
  const auto offset = [&] { return get(offset_type(format), scales + layout.scale_bytes()); };
  const double scale = get(format.scale, scales) * super(0);
  const double value = format.code.value(code);
  const double weight = format.offset == Offset::kNone ? scale * value
                        : format.offset == Offset::kZeroPoint
                            ? scale * (value - offset())
                            : scale * code + offset() * super(kSuperLineBytes);
  return static_cast<float>(
      format.row_factors ? weight * get(ScaleType::kF32, strip + layout.factors_offset()) : weight);
}

}  // namespace sluice::kernels::cpu
