#include "kernels/weight.h"

#include <vector>

namespace sluice::kernels {

WeightSource converted(const WeightSource& source, DType type) {
  if (source.shape.type == type) return source;
  WeightShape shape = source.shape;
  shape.type = type;
  const auto read = [&source, type](int first_row, std::span<std::byte> out) {
    std::vector<float> values(out.size() / size_of(type));
    std::vector<std::byte> stored(values.size() * size_of(source.shape.type));
    source.read(first_row, stored);
    decode(source.shape.type, stored, values);
    encode(type, values, out);
  };
  return {shape, read, source.bias};
}

}  // namespace sluice::kernels
