#include "engine/models/weight_loader.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/machine.h"

namespace sluice::engine {
namespace {

using kernels::Weight;
using kernels::WeightShape;

// Presents a tensor stored as [cols, rows] as if it were [rows, cols].
Tensor transposed(Tensor stored, std::size_t rows, std::size_t cols) {
  const std::size_t size = size_of(stored.type);
  std::vector<std::byte> whole(rows * cols * size);
  stored.read(0, whole);
  stored.read = [=, whole = std::move(whole)](std::uint64_t offset, std::span<std::byte> out) {
    const std::size_t first_row = offset / (cols * size);
    const std::size_t count = out.size() / (cols * size);
    for (std::size_t col = 0; col < cols; ++col) {
      for (std::size_t row = 0; row < count; ++row) {
        std::memcpy(&out[(row * cols + col) * size], &whole[(col * rows + first_row + row) * size],
                    size);
      }
    }
  };
  return stored;
}

struct StackedPart {
  Tensor tensor;
  std::size_t bytes;
};

void read_stacked(const std::vector<StackedPart>& parts, std::size_t offset,
                  std::span<std::byte> out) {
  for (const auto& [tensor, bytes] : parts) {
    const std::size_t skipped = std::min(offset, bytes);
    const std::size_t count = std::min(out.size(), bytes - skipped);
    if (count > 0) tensor.read(skipped, out.first(count));
    offset -= skipped;
    out = out.subspan(count);
  }
}

// A head that was trained apart differs from the embedding everywhere, so its start is enough.
bool starts_alike(const Tensor& a, const Tensor& b, const WeightShape& shape) {
  if (a.type != b.type) return false;
  std::vector<std::byte> first(std::min<std::size_t>(shape.bytes(), 1 << 20));
  std::vector<std::byte> second(first.size());
  a.read(0, first);
  b.read(0, second);
  return first == second;
}

}  // namespace

WeightLoader::WeightLoader(Checkpoint& checkpoint, kernels::Device& device)
    : checkpoint_(checkpoint), device_(device), free_at_start_(device.free_memory()) {}

Weight WeightLoader::linear(std::initializer_list<Part> parts, int cols, Options options) {
  WeightShape shape{.cols = cols, .gated = options.gated};
  std::vector<StackedPart> stack;
  std::vector<float> bias;
  for (const auto& [module, rows] : parts) {
    Tensor tensor = checkpoint_.take(module + ".weight",
                                     options.transposed ? Shape{cols, rows} : Shape{rows, cols});
    if (!stack.empty() && tensor.type != shape.type) {
      throw Error("{} is {}, but {} beside it is {}", tensor.origin, name_of(tensor.type),
                  parts.begin()->module, name_of(shape.type));
    }
    shape.type = tensor.type;
    shape.rows += rows;
    claim_memory(tensor, WeightShape{type_on_device(shape.type), rows, cols}.bytes());
    stack.push_back({options.transposed ? transposed(tensor, rows, cols) : std::move(tensor),
                     rows * shape.row_bytes()});
    if (options.bias) std::ranges::copy(vector(module + ".bias", rows), std::back_inserter(bias));
  }
  const auto read = [&](int first_row, std::span<std::byte> out) {
    read_stacked(stack, first_row * shape.row_bytes(), out);
  };
  return device_.load(kernels::converted({shape, read, bias}, type_on_device(shape.type)));
}

Weight WeightLoader::embedding(const std::string& module, int rows, int cols) {
  return linear({{module, rows}}, cols, {});
}

std::optional<Weight> WeightLoader::head(const std::string& module, const std::string& embedding,
                                         const WeightShape& shape, bool tied) {
  // Some tied checkpoints store the head anyway. Like transformers, use it if it differs.
  const auto tensor_of = [&](const std::string& name) {
    return checkpoint_.take(name + ".weight", {shape.rows, shape.cols});
  };
  if (tied && (!contains(module) || starts_alike(tensor_of(module), tensor_of(embedding), shape))) {
    return std::nullopt;
  }
  return linear({{module, shape.rows}}, shape.cols, {});
}

NormWeights WeightLoader::rms_norm(const std::string& module, int size, double epsilon) {
  return {.scale = constants(vector(module + ".weight", size)),
          .epsilon = static_cast<float>(epsilon)};
}

NormWeights WeightLoader::layer_norm(const std::string& module, int size, double epsilon) {
  NormWeights norm = rms_norm(module, size, epsilon);
  norm.bias = constants(vector(module + ".bias", size));
  norm.centered = true;
  return norm;
}

std::vector<float> WeightLoader::vector(const std::string& name, int size) {
  const Tensor tensor = checkpoint_.take(name, {size});
  std::vector<std::byte> bytes(size * size_of(tensor.type));
  std::vector<float> values(size);
  tensor.read(0, bytes);
  decode(tensor.type, bytes, values);
  return values;
}

// A device that multiplies in 16 bits needs one type throughout, even if a checkpoint mixes them.
kernels::DType WeightLoader::type_on_device(kernels::DType stored) {
  if (!narrow_) narrow_ = device_.activation_type(stored);
  return *narrow_ == kernels::DType::kF32 ? stored : *narrow_;
}

// Host memory is overcommitted, so without this check the kernel would kill the process instead.
void WeightLoader::claim_memory(const Tensor& tensor, std::size_t bytes) {
  bytes_loaded_ += static_cast<std::int64_t>(bytes);
  if (bytes_loaded_ <= free_at_start_) return;
  throw Error("{} does not fit: the weights need more than the {} of free memory on {}",
              tensor.origin, format_bytes(free_at_start_), device_.description());
}

}  // namespace sluice::engine
