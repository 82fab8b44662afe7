#include "kernels/quant/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/types.h"
#include "kernels/dtype.h"

namespace sluice::kernels {
namespace {

static_assert(static_cast<DType>(ScaleType::kBF16) == DType::kBF16 &&
              static_cast<DType>(ScaleType::kF16) == DType::kF16 &&
              static_cast<DType>(ScaleType::kF32) == DType::kF32);

std::string per(int group, std::string_view whole) {
  return group == 0 ? fmt::format("per {}", whole) : fmt::format("per {}", group);
}

void require(bool condition, const Quantization& format, std::string_view rule) {
  if (!condition) throw Error("cannot run {}: {}", format.describe(), rule);
}

}  // namespace

std::string name_of(ScaleType type) {
  switch (type) {
    case ScaleType::kF8: return "e4m3";
    case ScaleType::kE8M0: return "e8m0";
    case ScaleType::kInt8: return "int8";
    default: return std::string(name_of(static_cast<DType>(type)));
  }
}

float decode_scale(ScaleType type, const std::byte* in) {
  const auto byte = std::to_integer<std::uint8_t>(*in);
  float value = 0;
  switch (type) {
    case ScaleType::kF8: return kE4M3.value(byte);
    case ScaleType::kE8M0:
      // 2^-127 is subnormal, and producers write it only for groups of zeros. It counts as 0.
      return byte == 0xff ? std::numeric_limits<float>::quiet_NaN()
                          : std::bit_cast<float>(std::uint32_t{byte} << 23);
    case ScaleType::kInt8: return static_cast<std::int8_t>(byte);
    default: decode(static_cast<DType>(type), {in, size_of(type)}, {&value, 1});
  }
  return value;
}

void encode_scale(ScaleType type, float value, std::byte* out) {
  switch (type) {
    case ScaleType::kF8: *out = std::byte{kE4M3.nearest(value)}; break;
    case ScaleType::kE8M0: *out = static_cast<std::byte>(std::bit_cast<int>(value) >> 23); break;
    case ScaleType::kInt8:
      *out = std::byte{integer_code(8).nearest(value)} ^ std::byte{0x80};
      break;
    default: encode(static_cast<DType>(type), {&value, 1}, {out, size_of(type)});
  }
}

float rounded_scale(ScaleType type, float value) {
  std::array<std::byte, sizeof value> bytes{};
  encode_scale(type, value, bytes.data());
  return decode_scale(type, bytes.data());
}

int Quantization::groups(int cols) const { return ceil_div(coded(cols), group_size(cols)); }

int Quantization::super_groups(int cols) const {
  return super_scales ? ceil_div(coded(cols), kSuperGroup) : 0;
}

std::size_t Quantization::packed_row_bytes(int cols) const {
  const int levels = offset == Offset::kMinimum ? 2 : 1;
  const int zero_bits = offset == Offset::kZeroPoint ? groups(cols) * code.bits : 0;
  return ceil_div(coded(cols) * code.bits + zero_bits, 8) +
         levels * (groups(cols) * size_of(scale) + super_groups(cols) * size_of(DType::kF16)) +
         outliers * size_of(DType::kF16) + (row_factors ? sizeof(float) : 0);
}

void Quantization::validate(int cols) const {
  const auto is_group = [](int size) { return size >= 0 && size % kGroupMultiple == 0; };
  const bool is_float = code == kE2M1 || code == kE2M3 || code == kE3M2 || code == kE4M3;
  require(is_float || (code.is_integer() && code.bits >= 2 && code.bits <= 8), *this,
          "codes must be integers of 2 to 8 bits, e2m1, e2m3, e3m2 or e4m3");
  require(is_group(group), *this, "a group must be a multiple of 16");
  require(offset == Offset::kNone || code.is_integer(), *this, "only integers have offsets");
  require(!super_scales || (group > 0 && kSuperGroup % group == 0), *this,
          "groups must divide a super-group");
  require(outliers >= 0 && outliers < cols, *this, "outliers must be fewer than the inputs");
  require(
      rotation == 0 || (rotation >= 16 && std::has_single_bit(static_cast<unsigned>(rotation)) &&
                        coded(cols) % rotation == 0),
      *this, "a rotation must be a power of two, at least 16, that divides the inputs");
  if (!activations) return;
  const auto& [type, inputs, scale_type, fixed_scale] = *activations;
  require(type == kE2M1 || type == kE4M3 || (type.is_integer() && type.bits >= 2 && type.bits <= 8),
          *this, "inputs must be integers of 2 to 8 bits, e2m1 or e4m3");
  require(is_group(inputs), *this, "a group of inputs must be a multiple of 16");
  require(scale_type >= ScaleType::kF32 && scale_type <= ScaleType::kE8M0, *this,
          "the scales of inputs must be f32, e4m3 or e8m0");
  require(std::isfinite(fixed_scale) && fixed_scale >= 0, *this,
          "the scale of inputs must be finite and positive");
}

std::string Quantization::describe() const {
  constexpr std::array kOffsets{"", " and zero point", " and minimum"};
  std::string text = fmt::format("{}, {} scale{} {}", code.name(), name_of(scale),
                                 kOffsets[static_cast<int>(offset)], per(group, "row"));
  if (super_scales) text += fmt::format(" under f16 per {}", kSuperGroup);
  if (outliers > 0) text += fmt::format(", {} outliers", outliers);
  if (rotation > 0) text += fmt::format(", rotated by {}", rotation);
  if (activations) {
    const bool is_static = activations->fixed_scale > 0 && activations->scale == ScaleType::kF32;
    text += fmt::format("; {} inputs {}", activations->code.name(),
                        is_static ? "with a fixed scale" : per(activations->group, "token"));
  }
  return text;
}

}  // namespace sluice::kernels
