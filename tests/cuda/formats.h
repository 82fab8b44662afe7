// The quantized formats that the tests of the CUDA back end name.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/quantized/method.h"

namespace sluice::test {

using namespace kernels;
using kernels::cuda::Method;

inline constexpr CodeType kInt4 = integer_code(4);
inline constexpr CodeType kInt8 = integer_code(8);
inline constexpr Quantization kW4A16{.code = kInt4, .group = 128};
inline constexpr Quantization kQ4K{kInt4, 32, ScaleType::kInt8, Offset::kMinimum,
                                   /*super_scales=*/true};
inline constexpr Quantization kFp6{.code = kE3M2};
inline constexpr Quantization kW8A8{.code = kInt8, .activations = {{kInt8, 0}}};
inline constexpr Quantization kW4A4{.code = kInt4, .activations = {{kInt4, 0}}};
inline constexpr Quantization kFp8{
    .code = kE4M3, .scale = ScaleType::kF32, .activations = {{kE4M3, 0}}};
inline constexpr Quantization kNvfp4{.code = kE2M1,
                                     .group = 16,
                                     .scale = ScaleType::kF8,
                                     .row_factors = true,
                                     .activations = {{kE2M1, 16, ScaleType::kF8}}};

constexpr Quantization microscaled(CodeType code) {
  return {.code = code,
          .group = 32,
          .scale = ScaleType::kE8M0,
          .activations = {{code, 32, ScaleType::kE8M0}}};
}

constexpr Quantization weight_only(Quantization format) {
  format.activations = std::optional<ActivationFormat>{};
  return format;
}

// Each set of kernels, with a format and a GPU that reach it.
struct Family {
  Quantization format;
  DType type;
  int architecture;
  Method method;
};

inline const std::vector<Family>& families() {
  static const std::vector<Family> kAll{
      {kW4A16, DType::kBF16, 80, Method::kDecoded},
      {{kInt8, 32}, DType::kBF16, 90, Method::kDecoded},
      {kQ4K, DType::kF16, 89, Method::kDecoded},
      {weight_only(kNvfp4), DType::kBF16, 100, Method::kDecoded},
      {kFp6, DType::kF16, 120, Method::kDecoded},
      {kW8A8, DType::kBF16, 90, Method::kInt8},
      {kW4A4, DType::kF16, 80, Method::kInt4},
      {kFp8, DType::kBF16, 89, Method::kFp8},
      {kNvfp4, DType::kF16, 120, Method::kNvfp4},
      {microscaled(kE2M1), DType::kBF16, 120, Method::kMxfp4},
      {microscaled(kE4M3), DType::kF16, 120, Method::kMxfp8},
  };
  return kAll;
}

}  // namespace sluice::test
