#include "engine/checkpoint/checkpoint.h"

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

}  // namespace sluice::engine
