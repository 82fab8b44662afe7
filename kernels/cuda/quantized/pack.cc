#include "kernels/cuda/quantized/pack.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "kernels/quant/row.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kSuperListBytes = kPanelFeatures * size_of(ScaleType::kF16);

// The checkpoint's rows of one panel.
class PanelRows {
 public:
  PanelRows(const WeightSource& source, int panel)
      : shape_(source.shape),
        count_(std::min(kPanelFeatures, shape_.rows - panel * kPanelFeatures)),
        row_bytes_(shape_.row_bytes()),
        bytes_(count_ * row_bytes_) {
    const std::span all(bytes_);
    const int first = panel * kPanelFeatures;
    if (shape_.gated) {
      source.read(first / 2, all.first(all.size() / 2));
      source.read(shape_.outputs() + first / 2, all.last(all.size() / 2));
    } else {
      source.read(first, all);
    }
  }

  int count() const { return count_; }
  QuantizedRow at(int feature) {
    const int row = shape_.gated ? feature % 2 * (count_ / 2) + feature / 2 : feature;
    return {*shape_.quantization, shape_.cols, &bytes_[row * row_bytes_]};
  }

 private:
  const WeightShape& shape_;
  int count_;
  std::size_t row_bytes_;
  std::vector<std::byte> bytes_;
};

// Block-scaled mma ignores the sign of a scale. Float codes can carry it instead, exactly.
void move_signs_to_codes(const PanelLayout& layout, const QuantizedRow& row) {
  if (layout.code.is_integer() ||
      std::ranges::none_of(row.scales, [](float scale) { return std::signbit(scale); })) {
    return;
  }
  for (int col = 0; col < layout.coded; ++col) {
    if (std::signbit(row.scales[layout.group_of(col)])) row.codes[col] ^= layout.code.top_bit();
  }
  for (float& scale : row.scales) scale = std::abs(scale);
}

void add_bits(std::byte* word, std::uint32_t bits) {
  std::uint32_t value = 0;
  std::memcpy(&value, word, sizeof value);
  value |= bits;
  std::memcpy(word, &value, sizeof value);
}

void pack_codes(const PanelLayout& layout, int feature, std::span<const std::uint8_t> codes,
                std::byte* out) {
  // A feature has 16 quads in a slice. Where their codes come from and go is the same in each.
  struct Piece {
    int offset;
    int shift;
    Plane plane;
  };
  std::array<int, kSliceCols> columns{};
  std::vector<Piece> pieces;
  for (int index = 0; index < kSliceCols; ++index) {
    columns[index] = column_of(layout.operand_bits, index / 16, index / 4 % 4, index % 4);
  }
  for (const int width : {8, 4, 2, 1}) {
    const Plane plane = Plane::of(layout.code.bits, width);
    for (int index = 0; (layout.code.bits & width) != 0 && index < 16; ++index) {
      const int quad = feature % 16 / 8 * 4 + index % 4;
      const int byte =
          feature / 16 * layout.strip_bytes() + plane.offset(feature % 8 * 4 + index / 4, quad);
      pieces.push_back({layout.code_offset(0, byte), plane.shift(quad), plane});
    }
  }

  for (int slice = 0; slice < layout.slices; ++slice, out += layout.slice_stride) {
    const auto own = codes.subspan(slice * kSliceCols);
    std::array<std::uint32_t, 16> quads{};
    for (int index = 0; index < kSliceCols; ++index) {
      const std::uint32_t code = columns[index] < std::ssize(own) ? own[columns[index]] : 0;
      quads[index / 4] |= code << index % 4 * 8;
    }
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      const auto& [offset, shift, plane] = pieces[index];
      add_bits(out + offset, (quads[index % 16] >> plane.first_bit & plane.mask()) << shift);
    }
  }
}

void pack_zero_point(const PanelLayout& layout, int feature, float zero, std::byte* list) {
  const auto code = static_cast<std::byte>(static_cast<int>(zero) + layout.code.top_bit());
  if (layout.has_narrow_zeros()) {
    list[feature % 8 * 2 + feature / 8 % 2] |= code << feature / 16 * 4;
  } else {
    list[entry_of(feature)] = code;
  }
}

// Dividing by it brings every weight within the range of f16, whatever the type of its scale.
float exponent_of(const Quantization& format, const QuantizedRow& row) {
  const auto largest = [&](std::span<const float> values, std::span<const float> supers) {
    float peak = 0;
    for (std::size_t group = 0; group < values.size(); ++group) {
      const float super = supers.empty() ? 1 : supers[group * format.group / kSuperGroup];
      peak = std::max(peak, std::abs(values[group] * super));
    }
    return peak;
  };
  float peak = largest(row.scales, row.super_scales);
  if (format.offset == Offset::kMinimum) {
    peak = std::max(peak, std::ldexp(largest(row.offsets, row.super_minimums), -format.code.bits));
  }
  int exponent = 0;
  std::frexp(peak, &exponent);
  return std::ldexp(1.0F, std::clamp(exponent, -126, 126));
}

void pack_table(const WeightShape& shape, const PanelLayout& layout, int feature,
                const QuantizedRow& row, std::byte* table) {
  const auto put = [&](ScaleType type, std::span<const float> values, int at, int stride) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      encode_scale(type, values[index],
                   table + at + index * stride + entry_of(feature) * size_of(type));
    }
  };
  put(layout.scale, row.scales, 0, layout.record_bytes);
  if (layout.offset == Offset::kMinimum) {
    put(layout.scale, row.offsets, layout.offsets_at, layout.record_bytes);
  } else {
    for (std::size_t group = 0; group < row.offsets.size(); ++group) {
      pack_zero_point(layout, feature, row.offsets[group],
                      table + group * layout.record_bytes + layout.offsets_at);
    }
  }
  put(ScaleType::kF16, row.super_scales, layout.supers_at, layout.super_bytes);
  put(ScaleType::kF16, row.super_minimums, layout.supers_at + kSuperListBytes, layout.super_bytes);
  put(ScaleType::kE8M0, std::array{exponent_of(*shape.quantization, row)}, layout.exponents_at, 0);
  put(ScaleType::kF32, row.factor, layout.factors_at, 0);
  for (int outlier = 0; outlier < layout.outliers; ++outlier) {
    if (shape.type == DType::kF16 && std::abs(row.outliers[outlier]) > kLargestF16) {
      throw Error("a weight has outliers too large for f16, which this device would run them in");
    }
    encode(shape.type, row.outliers.subspan(outlier, 1),
           {table + layout.outlier_offset(feature, outlier), size_of(shape.type)});
  }
}

int offset_bytes(const PanelLayout& layout) {
  switch (layout.offset) {
    case Offset::kNone: return 0;
    case Offset::kZeroPoint: return layout.has_narrow_zeros() ? kPanelFeatures / 2 : kPanelFeatures;
    default: return layout.offsets_at;
  }
}

}  // namespace

PanelLayout panel_layout(const WeightShape& shape, const MethodChoice& choice) {
  const Quantization& format = *shape.quantization;
  const int coded = format.coded(shape.cols);
  const int group = format.groups(shape.cols) == 1 ? 0 : format.group;
  PanelLayout layout{.code = format.code,
                     .scale = format.scale,
                     .offset = format.offset,
                     .has_factors = format.row_factors,
                     .operand_bits = operand_bits(choice.method),
                     .panels = ceil_div(shape.rows, kPanelFeatures),
                     .slices = ceil_div(coded, kSliceCols),
                     .coded = coded,
                     .outliers = format.outliers,
                     .group_of = Divider::by(group)};
  const int padded = layout.slices * kSliceCols;
  layout.slice_stride = choice.suits_library ? kSliceCols : layout.slice_bytes();
  layout.line_stride = choice.suits_library ? padded : PanelLayout::kLineBytes;

  layout.offsets_at = kPanelFeatures * static_cast<int>(size_of(format.scale));
  layout.record_bytes = layout.offsets_at + offset_bytes(layout);
  // A slice can start within a group only if groups do not fill slices evenly.
  layout.slice_records = group % kSliceCols == 0 ? 1 : ceil_div(kSliceCols, std::min(group, 32));
  layout.supers_at = (layout.group_of(padded - 1) + 1) * layout.record_bytes;
  if (format.super_scales) {
    layout.super_bytes = kSuperListBytes * (format.offset == Offset::kMinimum ? 2 : 1);
  }
  layout.exponents_at = layout.supers_at + ceil_div(padded, kSuperGroup) * layout.super_bytes;
  layout.factors_at = layout.exponents_at + kPanelFeatures;
  layout.outliers_at = layout.factors_at + (format.row_factors ? kPanelFeatures * 4 : 0);
  layout.table_bytes =
      layout.outliers_at + layout.outlier_steps() * kOutlierStep * kPanelFeatures * 2;
  return layout;
}

void pack_panel(const WeightSource& source, const PanelLayout& layout, int panel,
                std::span<std::byte> codes, std::span<std::byte> table) {
  std::ranges::fill(codes, std::byte{0});
  std::ranges::fill(table, std::byte{0});
  PanelRows rows(source, panel);
  for (int feature = 0; feature < rows.count(); ++feature) {
    const QuantizedRow row = rows.at(feature);
    move_signs_to_codes(layout, row);
    pack_codes(layout, feature, row.codes, codes.data());
    pack_table(source.shape, layout, feature, row, table.data());
  }
}

}  // namespace sluice::kernels::cuda
