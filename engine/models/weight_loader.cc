#include "engine/models/weight_loader.h"

#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "engine/models/stacking.h"
#include "engine/quantize/rounding.h"

namespace sluice::engine {
namespace {

using kernels::Quantization;
using kernels::Weight;
using kernels::WeightShape;

// A head that was trained apart differs from the embedding everywhere, so its start is enough.
bool starts_alike(const StoredMatrix& a, const StoredMatrix& b) {
  if (a.shape.type != b.shape.type || a.shape.quantization != b.shape.quantization) return false;
  std::vector<std::byte> first(std::min(a.shape.rows, 128) * a.shape.row_bytes());
  std::vector<std::byte> second(first.size());
  a.read(0, first);
  b.read(0, second);
  return first == second;
}

bool transforms_inputs(const StoredMatrix& matrix) {
  const std::optional<Quantization>& format = matrix.shape.quantization;
  return !matrix.input_order.empty() || !matrix.input_scales.empty() ||
         !matrix.input_signs.empty() || (format && (format->rotation > 0 || format->outliers > 0));
}

}  // namespace

WeightLoader::WeightLoader(Checkpoint& checkpoint, kernels::Device& device,
                           const std::optional<Scheme>& scheme,
                           std::optional<kernels::ActivationFormat> activations)
    : checkpoint_(checkpoint),
      device_(device),
      scheme_(scheme),
      activations_(activations),
      free_at_start_(device.free_memory()) {}

std::vector<Weight> WeightLoader::projections(std::initializer_list<Part> parts, int cols,
                                              Options options) {
  std::vector<Weight> weights;
  for (const Stack& stack : take_stacks(parts, cols, options)) {
    weights.push_back(load_product(stack, options));
  }
  return weights;
}

Weight WeightLoader::linear(std::initializer_list<Part> parts, int cols, Options options) {
  const std::vector<Stack> stacks = take_stacks(parts, cols, options);
  if (stacks.size() == 1) return load_product(stacks[0], options);
  const std::string first = format_of(stacks[0].matrix.shape);
  const std::string second = format_of(stacks[1].matrix.shape);
  throw Error("{} must be multiplied together with {}, but {}", stacks[1].matrix.origin,
              parts.begin()->module,
              first == second ? "they order or scale their inputs differently"
                              : fmt::format("it is [{}] and that is [{}]", second, first));
}

Weight WeightLoader::embedding(const std::string& module, int rows, int cols) {
  return load_table(take_vocabulary(module, rows, cols));
}

Weight WeightLoader::position_embedding(const std::string& module, int rows, int cols) {
  return load_table(take(module, rows, cols));
}

std::optional<Weight> WeightLoader::head(const std::string& module, const std::string& embedding,
                                         const WeightShape& shape, bool tied) {
  // Some tied checkpoints store the head anyway. Like transformers, use it if it differs.
  const auto stored = [&](const std::string& name) { return take(name, shape.rows, shape.cols); };
  std::optional<Weight> own;
  if (!tied || (contains(module) && !starts_alike(stored(module), stored(embedding)))) {
    own = load(take_vocabulary(module, shape.rows, shape.cols));
  }
  report_.add_product(module, own ? own->shape : shape, device_);
  return own;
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

StoredMatrix WeightLoader::take(const std::string& module, int rows, int cols, bool transposed) {
  StoredMatrix matrix = transposed ? checkpoint_.take_transposed_matrix(module, rows, cols)
                                   : checkpoint_.take_matrix(module, rows, cols);
  if (!matrix.shape.quantization) return matrix;
  if (scheme_) {
    throw Error(
        "{} is quantized already [{}], and is never rounded again; leave --quantization out",
        matrix.origin, format_of(matrix.shape));
  }
  try {
    matrix.shape.quantization->validate(cols);
  } catch (const Error& error) {
    throw Error("{}: {}", matrix.origin, error.what());
  }
  return matrix;
}

StoredMatrix WeightLoader::take_vocabulary(const std::string& module, int rows, int cols) {
  const StoredMatrix matrix = take(module, rows, cols);
  return scheme_ && scheme_->head ? rounded(matrix, *scheme_->head, {}) : matrix;
}

// With no calibration, the inputs that a norm amplifies most are the best guess at outliers. Where
// there is no norm, the columns of the largest weights are kept from stretching their groups.
void WeightLoader::apply_scheme(std::span<const Part> parts, std::span<StoredMatrix> matrices,
                                const NormWeights* norm) {
  const int cols = matrices.front().shape.cols;
  const auto format = [&](const Part& part) {
    return scheme_->layer_format(cols, part.sensitive, device_.profile());
  };
  std::vector<std::int32_t> order;
  if (const int outliers = format(parts.front()).outliers; outliers > 0) {
    std::vector<float> scores = norm ? std::vector<float>(cols) : column_energies(matrices);
    if (norm) device_.download(norm->scale.data(), scores);
    order = outliers_last(scores, outliers);
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    matrices[i] = rounded(matrices[i], format(parts[i]), order);
  }
}

std::vector<WeightLoader::Stack> WeightLoader::take_stacks(std::span<const Part> parts, int cols,
                                                           Options options) {
  std::vector<StoredMatrix> matrices;
  for (const Part& part : parts) {
    matrices.push_back(take(part.module, part.rows, cols, options.transposed));
  }
  if (scheme_) apply_scheme(parts, matrices, options.norm);

  std::vector<Stack> stacks{{matrices[0], parts.first(1)}};
  for (std::size_t i = 1; i < parts.size(); ++i) {
    Stack& last = stacks.back();
    if (std::optional<StoredMatrix> both = stacked(last.matrix, matrices[i])) {
      last = {*std::move(both), {last.parts.data(), last.parts.size() + 1}};
    } else {
      stacks.push_back({matrices[i], parts.subspan(i, 1)});
    }
  }
  return stacks;
}

Weight WeightLoader::load_product(const Stack& stack, Options options) {
  std::vector<float> bias;
  for (const Part& part : stack.parts) {
    if (!options.bias) continue;
    std::ranges::copy(vector(part.module + ".bias", part.rows), std::back_inserter(bias));
  }
  Weight weight = load(stack.matrix, bias, options.gated);
  for (const Part& part : stack.parts) report_.add_product(part.module, weight.shape, device_);
  return weight;
}

Weight WeightLoader::load_table(const StoredMatrix& matrix) {
  if (transforms_inputs(matrix)) {
    throw Error("{} is an embedding, which cannot have reordered, scaled or rotated columns",
                matrix.origin);
  }
  return load(matrix);
}

Weight WeightLoader::load(const StoredMatrix& matrix, std::span<const float> bias, bool gated) {
  kernels::WeightSource stored{matrix.shape,
                               matrix.read,
                               bias,
                               {matrix.input_order, matrix.input_scales, matrix.input_signs}};
  stored.shape.gated = gated;
  if (auto& format = stored.shape.quantization;
      activations_ && format && can_take_integer_inputs(*format)) {
    format->activations = activations_;
    gave_activations_ = true;
  }
  const kernels::WeightSource source = converted(stored, type_on_device(stored.shape.type));
  claim_memory(matrix, source.shape.packed_bytes());
  Weight weight = device_.load(source);
  report_.add_memory(weight);
  return weight;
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
void WeightLoader::claim_memory(const StoredMatrix& matrix, std::size_t bytes) {
  if (report_.resident_bytes() + static_cast<std::int64_t>(bytes) <= free_at_start_) return;
  throw Error("{} does not fit: the weights need more than the {} of free memory on {}",
              matrix.origin, format_bytes(free_at_start_), device_.description());
}

}  // namespace sluice::engine
