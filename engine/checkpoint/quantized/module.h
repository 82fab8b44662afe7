// The tensors of one module, and the ways of reading them that producers share.
#pragma once

#include <array>

#include "engine/checkpoint/safetensors.h"

namespace sluice::engine::quantized {

inline constexpr std::array<std::string_view, 3> kFloats{"BF16", "F16", "F32"};
inline constexpr std::array<std::string_view, 1> kF8{"F8_E4M3"};
inline constexpr std::array<std::string_view, 2> kE8M0{"U8", "F8_E8M0"};
inline constexpr std::array<std::string_view, 1> kU8{"U8"};
inline constexpr std::array<std::string_view, 1> kI8{"I8"};
inline constexpr std::array<std::string_view, 1> kI32{"I32"};

// Methods name a tensor by what follows the module's name and a dot.
struct Module {
  Safetensors& tensors;
  std::string name;
  int rows = 0;  // outputs
  int cols = 0;  // inputs

  std::string path(std::string_view tensor) const { return name + "." + std::string(tensor); }
  const Safetensors::Entry* find(std::string_view tensor) const;  // or null
  RawTensor take(std::string_view tensor, Dtypes dtypes, const Shape& shape) const {
    return tensors.take_raw(path(tensor), dtypes, shape);
  }
  // Throws Error unless each is positive, and finite along with its reciprocal.
  std::vector<float> take_scales(std::string_view tensor, int count) const;
  float take_scale(std::string_view tensor) const { return take_scales(tensor, 1)[0]; }
};

template <class Element>
std::vector<Element> elements_of(const RawTensor& tensor) {
  std::vector<Element> elements(tensor.bytes() / sizeof(Element));
  tensor.read(0, std::as_writable_bytes(std::span(elements)));
  return elements;
}

// For a tensor of kFloats, kF8 or kE8M0.
kernels::ScaleType scale_type_of(const RawTensor& scales);

// As engine::transposed().
RawTensor transposed(const RawTensor& matrix);

}  // namespace sluice::engine::quantized
