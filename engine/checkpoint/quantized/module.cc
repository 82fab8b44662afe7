#include "engine/checkpoint/quantized/module.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace sluice::engine::quantized {
namespace {

using kernels::ScaleType;

// Reads a slab of rows that stays in the cache, and writes a whole cache line of each new row.
template <class Element>
RawTensor transposed_as(const RawTensor& matrix) {
  constexpr std::size_t kSlabRows = 64 / sizeof(Element);
  const std::size_t rows = matrix.shape[0];
  const std::size_t cols = matrix.shape[1];
  const std::size_t stride = cols + kSlabRows;  // a power of two would crowd one set of the cache
  const std::shared_ptr<Element[]> copy = std::make_unique_for_overwrite<Element[]>(rows * cols);
  std::vector<Element> slab(kSlabRows * stride);
  for (std::size_t first = 0; first < rows; first += kSlabRows) {
    const std::size_t count = std::min(kSlabRows, rows - first);
    for (std::size_t row = 0; row < count; ++row) {
      matrix.read((first + row) * matrix.row_bytes(),
                  std::as_writable_bytes(std::span(&slab[row * stride], cols)));
    }
    for (std::size_t col = 0; col < cols; ++col) {
      Element* line = copy.get() + col * rows + first;
      for (std::size_t row = 0; row < count; ++row) line[row] = slab[row * stride + col];
    }
  }
  const auto read = [copy](std::uint64_t offset, std::span<std::byte> out) {
    std::memcpy(out.data(), reinterpret_cast<const std::byte*>(copy.get()) + offset, out.size());
  };
  return {matrix.origin, matrix.dtype, sizeof(Element), {matrix.shape[1], matrix.shape[0]}, read};
}

}  // namespace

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
  SLUICE_CHECK(matrix.shape.size() == 2 &&
               (matrix.element_bytes == 2 || matrix.element_bytes == 4));
  return matrix.element_bytes == 2 ? transposed_as<std::uint16_t>(matrix)
                                   : transposed_as<std::uint32_t>(matrix);
}

}  // namespace sluice::engine::quantized
