// A quantized format, as data. Checkpoint readers translate into this, and kernels are written for
// its fields, never for a named format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "kernels/quant/code.h"

namespace sluice::kernels {

enum class ScaleType : std::uint8_t { kBF16, kF16, kF32, kF8 /* E4M3 */, kE8M0, kInt8 };

constexpr std::size_t size_of(ScaleType type) {
  return type == ScaleType::kF32 ? 4 : type <= ScaleType::kF16 ? 2 : 1;
}
std::string name_of(ScaleType type);

// Between a scale and its little-endian encoding. E8M0 rounds down, and the others to the nearest.
float decode_scale(ScaleType type, const std::byte* in);
void encode_scale(ScaleType type, float value, std::byte* out);
float rounded_scale(ScaleType type, float value);

// How the inputs of a product are rounded, just before it. All such formats are symmetric.
struct ActivationFormat {
  CodeType code;                      // an integer, E2M1 or E4M3
  int group = 0;                      // inputs per scale, a multiple of 16; 0 is the whole token
  ScaleType scale = ScaleType::kF32;  // f32, E8M0, or E4M3 times a global scale
  // From calibration: the one scale of an f32 format, or the global scale of an E4M3 one. If it is
  // 0, each token finds its own.
  float fixed_scale = 0;

  bool operator==(const ActivationFormat&) const = default;
};

enum class Offset : std::uint8_t {
  kNone,       // weight = scale * value
  kZeroPoint,  // weight = scale * (value - zero), for a whole number `zero` in the codes' range
  kMinimum,    // weight = scale * code + minimum, for a `minimum` of the scale's type
};

inline constexpr int kGroupMultiple = 16;
inline constexpr int kSuperGroup = 256;

struct Quantization {
  CodeType code;
  // Inputs per scale, a multiple of kGroupMultiple; 0 is the whole row. The last may have fewer.
  int group = 0;
  ScaleType scale = ScaleType::kF16;
  Offset offset = Offset::kNone;  // only with integer codes
  // Scales and minimums are multiplied by an f16 each per kSuperGroup, as in GGUF's K-quants.
  bool super_scales = false;
  // Each row is multiplied by an f32. That holds a global scale, even where layers are stacked.
  bool row_factors = false;
  // The last so many inputs keep 16-bit weights and activations.
  int outliers = 0;
  // Each block of so many coded inputs is multiplied by Sylvester's Hadamard matrix, scaled to be
  // orthogonal. 0, or a power of two from 16 up that divides the coded inputs.
  int rotation = 0;
  std::optional<ActivationFormat> activations;  // or they keep their type

  // These take the weight's columns.
  int coded(int cols) const { return cols - outliers; }
  int group_size(int cols) const { return group == 0 ? coded(cols) : group; }
  int groups(int cols) const;
  int super_groups(int cols) const;
  std::size_t packed_row_bytes(int cols) const;  // with no padding
  // Throws Error if the fields break the rules above.
  void validate(int cols) const;

  std::string describe() const;  // "int4, f16 scale and zero point per 128; int8 inputs per token"

  bool operator==(const Quantization&) const = default;
};

// What is done to the inputs of a quantized weight after the norm: `order`, `scales`, the format's
// rotation, `signs`, and last the format's rounding. Each is empty or has one entry per column.
struct InputTransform {
  std::span<const std::int32_t> order;  // column k meets input order[k]
  std::span<const float> scales;
  std::span<const float> signs;
};

}  // namespace sluice::kernels
