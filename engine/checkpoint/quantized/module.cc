#include "engine/checkpoint/quantized/module.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace sluice::engine::quantized {

using kernels::ScaleType;

const Safetensors::Entry* Module::find(std::string_view tensor) const {
  const auto found = tensors.entries().find(path(tensor));
  return found == tensors.entries().end() ? nullptr : &found->second;
}

std::vector<float> Module::take_scales(std::string_view tensor, int count) const {
  const RawTensor stored = take(tensor, kFloats, {count});
  std::vector<float> scales(count);
  decode(static_cast<kernels::DType>(scale_type_of(stored)), elements_of<std::byte>(stored),
         scales);
  for (const float scale : scales) {
    if (std::isnormal(scale) && scale > 0) continue;
    throw Error("{} holds {}, but a scale must be finite and positive", stored.origin, scale);
  }
  return scales;
}

ScaleType scale_type_of(const RawTensor& scales) {
  if (scales.dtype == "BF16") return ScaleType::kBF16;
  if (scales.dtype == "F16") return ScaleType::kF16;
  if (scales.dtype == "F32") return ScaleType::kF32;
  return scales.dtype == "F8_E4M3" ? ScaleType::kF8 : ScaleType::kE8M0;
}

RawTensor transposed(const RawTensor& matrix) {
  SLUICE_CHECK(matrix.shape.size() == 2);
  RawTensor transpose = matrix;
  std::ranges::reverse(transpose.shape);
  transpose.read =
      engine::transposed(matrix.read, matrix.shape[0], matrix.shape[1], matrix.element_bytes);
  return transpose;
}

}  // namespace sluice::engine::quantized
