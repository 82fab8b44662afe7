#include "engine/checkpoint/checkpoint.h"

#include <cstring>

namespace sluice::engine {

bool Checkpoint::contains_matrix(const std::string& module) const {
  return contains(module + ".weight");
}

StoredMatrix Checkpoint::take_matrix(const std::string& module, int rows, int cols) {
  const Tensor tensor = take(module + ".weight", {rows, cols});
  const kernels::WeightShape shape{tensor.type, rows, cols};
  const auto read = [tensor, row_bytes = shape.row_bytes()](int row, std::span<std::byte> out) {
    tensor.read(row * row_bytes, out);
  };
  return {tensor.origin, shape, read};
}

StoredMatrix Checkpoint::take_transposed_matrix(const std::string& module, int rows, int cols) {
  if (!contains(module + ".weight")) return take_matrix(module, rows, cols);
  const Tensor stored = take(module + ".weight", {cols, rows});
  const kernels::WeightShape shape{stored.type, rows, cols};
  const auto whole = std::make_shared<std::vector<std::byte>>(shape.bytes());
  stored.read(0, *whole);
  const auto read = [shape, whole](int first_row, std::span<std::byte> out) {
    const std::size_t size = size_of(shape.type);
    const std::size_t count = out.size() / shape.row_bytes();
    for (std::ptrdiff_t col = 0; col < shape.cols; ++col) {
      const std::byte* column = &(*whole)[(col * shape.rows + first_row) * size];
      for (std::size_t row = 0; row < count; ++row) {
        std::memcpy(&out[(row * shape.cols + col) * size], column + row * size, size);
      }
    }
  };
  return {stored.origin, shape, read};
}

}  // namespace sluice::engine
