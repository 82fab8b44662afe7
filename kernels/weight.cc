#include "kernels/weight.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "kernels/quant/row.h"

namespace sluice::kernels {

std::size_t WeightShape::row_bytes() const {
  return quantization ? QuantizedRow::bytes(*quantization, cols) : cols * size_of(type);
}

std::size_t WeightShape::packed_bytes() const {
  return quantization ? rows * quantization->packed_row_bytes(cols) : bytes();
}

WeightSource converted(const WeightSource& source, DType type) {
  WeightShape shape = source.shape;
  shape.type = type;
  if (source.shape.type == type || shape.quantization) {
    return {shape, source.read, source.bias, source.inputs};
  }
  const auto read = [&source, type](int first_row, std::span<std::byte> out) {
    std::vector<float> values(out.size() / size_of(type));
    std::vector<std::byte> stored(values.size() * size_of(source.shape.type));
    source.read(first_row, stored);
    decode(source.shape.type, stored, values);
    const auto overflows = [](float value) { return std::abs(value) > kLargestF16; };
    if (type == DType::kF16 && std::ranges::any_of(values, overflows)) {
      throw Error("a {} weight has values too large for f16, which this device would run it in",
                  name_of(source.shape.type));
    }
    encode(type, values, out);
  };
  return {shape, read, source.bias};
}

bool are_alike(WeightShape a, WeightShape b) {
  for (WeightShape* shape : {&a, &b}) {
    if (!shape->quantization || !shape->quantization->activations) continue;
    float& calibrated = shape->quantization->activations->fixed_scale;
    if (calibrated > 0) calibrated = 1;
  }
  return a == b;
}

bool share_inputs(std::span<const WeightSource> experts) {
  const WeightSource& first = experts.front();
  return std::ranges::all_of(experts, [&](const WeightSource& other) {
    return other.shape == first.shape &&
           std::ranges::equal(other.inputs.order, first.inputs.order) &&
           std::ranges::equal(other.inputs.scales, first.inputs.scales) &&
           std::ranges::equal(other.inputs.signs, first.inputs.signs);
  });
}

}  // namespace sluice::kernels
