#include "kernels/cuda/quantized/method.h"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <optional>
#include <string>

#include "kernels/cuda/quantized/dispatch.h"

namespace sluice::kernels::cuda {
namespace {

// The columns that one product takes. Scales can change only between products.
constexpr int kInt8Depth = 32;
constexpr int kInt4Depth = 64;
constexpr int kFp8Depth = 64;

int period_of(const Quantization& format, int cols) {
  const ActivationFormat& inputs = *format.activations;
  const bool fixed = inputs.scale == ScaleType::kF32 && inputs.fixed_scale > 0;
  const auto within_row = [&](int group) { return group < format.coded(cols) ? group : 0; };
  return std::gcd(within_row(format.group), fixed ? 0 : within_row(inputs.group));
}

std::optional<Method> block_scaled_method(const Quantization& format) {
  const auto both_are = [&](CodeType code, int group, ScaleType scale) {
    const ActivationFormat& inputs = *format.activations;
    return format.code == code && format.group == group && format.scale == scale &&
           inputs.code == code && inputs.group == group && inputs.scale == scale;
  };
  if (format.super_scales) return std::nullopt;
  if (both_are(kE2M1, 16, ScaleType::kF8)) return Method::kNvfp4;
  if (both_are(kE2M1, 32, ScaleType::kE8M0)) return Method::kMxfp4;
  if (both_are(kE4M3, 32, ScaleType::kE8M0)) return Method::kMxfp8;
  return std::nullopt;
}

MethodChoice decoded(std::string_view reason) { return {Method::kDecoded, reason}; }

MethodChoice for_integers(const Quantization& format, int period, int architecture) {
  if (period % kInt8Depth != 0) return decoded("its groups are not multiples of 32");
  if (format.offset == Offset::kMinimum ||
      (format.offset == Offset::kZeroPoint && format.code.bits == 8)) {
    return decoded("its weights do not fit s8 once they are offset");
  }
  if (format.code.bits != 4 || format.activations->code.bits > 4) {
    return {Method::kInt8, "weights and inputs are integers", period};
  }
  if (architecture >= 90) return {Method::kInt8, "this GPU only emulates s4", period};
  if (format.offset != Offset::kNone || period % kInt4Depth != 0) {
    return {Method::kInt8, "s4 needs groups of 64 with no zero point", period};
  }
  return {Method::kInt4, "weights and inputs are 4-bit integers", period};
}

MethodChoice for_fp8(const Quantization& format, int period, int architecture) {
  if (architecture < 89) return decoded("this GPU has no FP8 mma");
  if (period % kFp8Depth != 0) return decoded("its groups are not multiples of 64");
  return {Method::kFp8, "weights and inputs are e4m3", period,
          period == 0 && format.outliers == 0 && !format.super_scales &&
              format.activations->scale == ScaleType::kF32};
}

std::string library_note(const WeightShape& shape, const MethodChoice& choice, int architecture) {
  if (const std::optional<Method> repacked = repacked_method(shape, architecture)) {
    return fmt::format(" (cuBLASLt's {} in inexact steps of {} rows or more)",
                       repacked == Method::kNvfp4 ? "NVFP4" : "MXFP8", kMinRepackedRows);
  }
  return choice.suits_library ? " (cuBLASLt in large inexact steps)" : "";
}

}  // namespace

MethodChoice choose_method(const WeightShape& shape, int architecture) {
  const Quantization& format = *shape.quantization;
  if (!format.activations) return decoded("the inputs have 16 bits");
  if (const std::optional<Method> native = block_scaled_method(format)) {
    if (architecture != 120) return decoded("only sm_120a has block-scaled mma");
    return {*native, "this GPU has it natively", format.group};
  }
  const CodeType inputs = format.activations->code;
  const int period = period_of(format, shape.cols);
  if (format.code.is_integer() && inputs.is_integer()) {
    return for_integers(format, period, architecture);
  }
  if (format.code == kE4M3 && inputs == kE4M3) return for_fp8(format, period, architecture);
  return decoded("no narrower mma takes these weights and inputs");
}

KernelChoice describe_method(const WeightShape& shape, int architecture, bool wgmma) {
  constexpr std::array kNames{"16-bit mma with in-register decode",
                              "s8 mma",
                              "s4 mma",
                              "FP8 mma",
                              "block-scaled NVFP4 mma",
                              "block-scaled MXFP4 mma",
                              "block-scaled MXFP8 mma"};
  const MethodChoice choice = choose_method(shape, architecture);
  const bool native_fp8 = wgmma && choice.method == Method::kFp8;
  // Data-centre GPUs widen the operands of an FP8 mma, and scaling each group holds any GPU up.
  const bool widened =
      choice.method == Method::kFp8 && !native_fp8 && architecture >= 90 && architecture < 120;
  const bool held_up = scales_sums(choice.method) && choice.period != 0;
  const char* name = native_fp8 ? "FP8 wgmma" : kNames[static_cast<int>(choice.method)];
  return {.kernel = name + library_note(shape, choice, architecture),
          .reason = std::string(choice.reason),
          .speedup = widened || held_up ? 1 : 16.0 / operand_bits(choice.method)};
}

}  // namespace sluice::kernels::cuda
