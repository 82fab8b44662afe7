// Which tensor-core instruction multiplies a quantized weight: a pure function of its format and
// the GPU. It also decides the weight's layout, and so never depends on a step.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/device.h"

namespace sluice::kernels::cuda {

enum class Method : std::uint8_t {
  // Codes are decoded to 16 bits in registers. This serves any format on any GPU.
  kDecoded,
  // Codes multiply codes, and each group's sums are then scaled.
  kInt8,
  kInt4,
  kFp8,
  // The instruction applies the scales itself.
  kNvfp4,
  kMxfp4,
  kMxfp8,
};

// Of each value that the instruction takes.
constexpr int operand_bits(Method method) {
  if (method == Method::kDecoded) return 16;
  return method == Method::kInt4 || method == Method::kNvfp4 || method == Method::kMxfp4 ? 4 : 8;
}

constexpr bool scales_sums(Method method) {
  return method >= Method::kInt8 && method <= Method::kFp8;
}
constexpr bool is_block_scaled(Method method) { return method >= Method::kNvfp4; }

struct MethodChoice {
  Method method = Method::kDecoded;
  std::string_view reason;
  // Both the weights and the inputs keep their scales over runs of so many columns; 0 is all.
  int period = 0;
  // The codes stay a row-major matrix, which cuBLASLt can multiply too.
  bool suits_library = false;
};

// `shape` is quantized, and `architecture` is 80 for sm_80.
MethodChoice choose_method(const WeightShape& shape, int architecture);

// The same, for the log.
KernelChoice describe_method(const WeightShape& shape, int architecture, bool wgmma = false);

}  // namespace sluice::kernels::cuda
