#include "engine/checkpoint/quantized/transforms.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace sluice::engine::quantized {
namespace {

constexpr std::array<std::string_view, 4> kMatrixTypes{"BF16", "F16", "F32", "F64"};

std::vector<float> read_row(const RawTensor& matrix, std::size_t row) {
  std::vector<float> values(matrix.shape[1]);
  if (matrix.dtype == "F64") {
    std::vector<double> wide(values.size());
    matrix.read(row * matrix.row_bytes(), std::as_writable_bytes(std::span(wide)));
    std::ranges::copy(wide, values.begin());
  } else {
    std::vector<std::byte> bytes(matrix.row_bytes());
    matrix.read(row * matrix.row_bytes(), bytes);
    decode(static_cast<kernels::DType>(scale_type_of(matrix)), bytes, values);
  }
  return values;
}

// A group has one matrix of each size, which is often saved under only the first module to use it.
std::string find_matrix(const Module& module, const std::string& tensor, int size) {
  if (module.find(tensor)) return module.path(tensor);
  const std::string ending = "." + tensor;
  for (const auto& [name, entry] : module.tensors.entries()) {
    if (name.ends_with(ending) && entry.shape == Shape{size, size}) return name;
  }
  return module.path(tensor);
}

// One entry for each input, or none if they would change nothing.
std::vector<float> repeated(const std::vector<float>& signs, int cols) {
  if (std::ranges::count(signs, -1.0F) == 0) return {};
  std::vector<float> all(cols);
  for (std::size_t col = 0; col < all.size(); ++col) all[col] = signs[col % signs.size()];
  return all;
}

}  // namespace

Transforms::Transforms(const Config& transform_config) {
  const Config groups = transform_config.object("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.object(name);
    for (const Config& use : group.objects("apply")) {
      if (use.one_of("location", {"input", "weight_input", "weight_output"}) != "input") continue;
      group.one_of("type", {"hadamard", "random-hadamard"});
      if (group.flag("randomize", false)) {
        group.reject("randomize", "is not supported: it permutes the matrix");
      }
      rotations_.push_back({name + "_input.weight", group.count("head_dim", 0),
                            use.flag("inverse", false), Targets(use, "targets"),
                            Targets(use, "ignore")});
    }
  }
}

bool Transforms::rotates(const std::string& module) const {
  return std::ranges::any_of(rotations_, [&](const Rotation& each) { return each.meets(module); });
}

void Transforms::apply(const Module& module, PackedMatrix& matrix) {
  for (const Rotation& rotation : rotations_) {
    if (!rotation.meets(module.name)) continue;
    if (matrix.rotation != 0 || !matrix.order.empty()) {
      throw Error("{} has a transform on its inputs along with {}, which is not supported",
                  matrix.codes.origin, matrix.rotation != 0 ? "another" : "act-order");
    }
    matrix.rotation = rotation.size == 0 ? module.cols : rotation.size;
    // Inputs are a row that multiplies the matrix, or for the inverse, its transpose.
    const Signs& signs = take_signs(module, rotation.tensor, matrix.rotation);
    matrix.input_scales = repeated(rotation.inverse ? signs.cols : signs.rows, module.cols);
    matrix.input_signs = repeated(rotation.inverse ? signs.rows : signs.cols, module.cols);
  }
}

const Transforms::Signs& Transforms::take_signs(const Module& module, const std::string& tensor,
                                                int size) {
  const std::string name = find_matrix(module, tensor, size);
  const RawTensor matrix = module.tensors.take_raw(name, kMatrixTypes, {size, size});
  if (!verified_.contains(name)) verified_.emplace(name, factorize(matrix));
  return verified_.at(name);
}

// The first row and column of Sylvester's matrix are all 1, so they give the signs away.
Transforms::Signs Transforms::factorize(const RawTensor& matrix) {
  const std::size_t size = matrix.shape[0];
  Signs signs{.cols = read_row(matrix, 0)};
  bool fits = std::has_single_bit(size);
  for (std::size_t i = 0; fits && i < size; ++i) {
    const std::vector<float> row = read_row(matrix, i);
    const float sign = signs.rows.emplace_back(row[0] * signs.cols[0]);
    for (std::size_t j = 0; j < size; ++j) {
      const float sylvester = std::popcount(i & j) % 2 == 0 ? 1 : -1;
      fits &= (row[j] == 1 || row[j] == -1) && row[j] == sign * sylvester * signs.cols[j];
    }
  }
  if (fits) return signs;
  throw Error(
      "{} is not Sylvester's Hadamard matrix, even with rows and columns negated, and no "
      "other transform is supported",
      matrix.origin);
}

}  // namespace sluice::engine::quantized
