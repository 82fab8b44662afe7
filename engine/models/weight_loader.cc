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
using kernels::WeightSource;

constexpr std::string_view kTrunkAdvice = "leave --quantization out";
constexpr std::string_view kExpertAdvice =
    "give --expert-quantization none, which also exempts experts from --quantization";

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

void check_format(const StoredMatrix& matrix, bool to_be_rounded, std::string_view advice) {
  if (!matrix.shape.quantization) return;
  if (to_be_rounded) {
    throw Error("{} is quantized already [{}], and is never rounded again; {}", matrix.origin,
                format_of(matrix.shape), advice);
  }
  try {
    matrix.shape.quantization->validate(matrix.shape.cols);
  } catch (const Error& error) {
    throw Error("{}: {}", matrix.origin, error.what());
  }
}

[[noreturn]] void refuse_stack(const StoredMatrix& top, std::string_view top_name,
                               const StoredMatrix& bottom) {
  const std::string first = format_of(top.shape);
  const std::string second = format_of(bottom.shape);
  throw Error("{} must be multiplied together with {}, but {}", bottom.origin, top_name,
              first == second ? "they order or scale their inputs differently"
                              : fmt::format("it is [{}] and that is [{}]", second, first));
}

}  // namespace

WeightLoader::WeightLoader(Checkpoint& checkpoint, kernels::Device& device, const Formats& formats)
    : checkpoint_(checkpoint),
      device_(device),
      formats_(formats),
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
  if (stacks.size() > 1) refuse_stack(stacks[0].matrix, parts.begin()->module, stacks[1].matrix);
  return load_product(stacks[0], options);
}

WeightLoader::Experts WeightLoader::experts(const std::string& block,
                                            const ExpertDimensions& dimensions,
                                            const NormWeights& norm) {
  std::vector<StoredExpert> stored = take_experts(checkpoint_, block, dimensions);
  for (const StoredExpert& expert : stored) {
    for (const ExpertProjection* projection : {&expert.gate, &expert.up, &expert.down}) {
      check_format(projection->matrix, formats_.experts.has_value(), kExpertAdvice);
    }
  }
  if (formats_.experts) round_experts(*formats_.experts, stored, norm);

  std::vector<StoredMatrix> ups;
  std::vector<StoredMatrix> downs;
  std::vector<std::vector<float>> up_biases;
  std::vector<std::vector<float>> down_biases;
  for (auto& [gate, up, down] : stored) {
    std::optional<StoredMatrix> both = stacked(gate.matrix, up.matrix);
    if (!both) refuse_stack(gate.matrix, "its gate", up.matrix);
    ups.push_back(*std::move(both));
    std::ranges::copy(up.bias, std::back_inserter(up_biases.emplace_back(std::move(gate.bias))));
    downs.push_back(std::move(down.matrix));
    down_biases.push_back(std::move(down.bias));
  }
  Experts loaded{load_experts(ups, up_biases, {.gated = true}),
                 load_experts(downs, down_biases, {})};
  report_.add_product("expert_gate", loaded.up.shape(), device_, dimensions.count);
  report_.add_product("expert_up", loaded.up.shape(), device_, dimensions.count);
  report_.add_product("expert_down", loaded.down.shape(), device_, dimensions.count);
  return loaded;
}

Weight WeightLoader::embedding(const std::string& module, int rows, int cols) {
  return load_table(take_vocabulary(module, rows, cols));
}

Weight WeightLoader::position_embedding(const std::string& module, int rows, int cols) {
  return load_table(take(module, rows, cols, {}));
}

std::optional<Weight> WeightLoader::head(const std::string& module, const std::string& embedding,
                                         const WeightShape& shape, bool tied) {
  // Some tied checkpoints store the head anyway. Like transformers, use it if it differs.
  const auto stored = [&](const std::string& name) {
    return take(name, shape.rows, shape.cols, {});
  };
  std::optional<Weight> own;
  if (!tied || (contains(module) && !starts_alike(stored(module), stored(embedding)))) {
    own = load(take_vocabulary(module, shape.rows, shape.cols), {}, {});
  }
  report_.add_product(module, own ? own->shape : shape, device_);
  return own;
}

NormWeights WeightLoader::rms_norm(const std::string& module, int size, double epsilon) {
  return {.scale = parameters(module + ".weight", size), .epsilon = static_cast<float>(epsilon)};
}

NormWeights WeightLoader::layer_norm(const std::string& module, int size, double epsilon) {
  NormWeights norm = rms_norm(module, size, epsilon);
  norm.bias = parameters(module + ".bias", size);
  norm.centered = true;
  return norm;
}

StoredMatrix WeightLoader::take(const std::string& module, int rows, int cols, Options options) {
  StoredMatrix matrix = options.transposed ? checkpoint_.take_transposed_matrix(module, rows, cols)
                                           : checkpoint_.take_matrix(module, rows, cols);
  check_format(matrix, formats_.trunk && !options.router, kTrunkAdvice);
  return matrix;
}

StoredMatrix WeightLoader::take_vocabulary(const std::string& module, int rows, int cols) {
  const StoredMatrix matrix = take(module, rows, cols, {});
  const std::optional<Scheme>& scheme = formats_.trunk;
  return scheme && scheme->head ? rounded(matrix, *scheme->head, {}) : matrix;
}

// With no calibration, the inputs that a norm amplifies most are the best guess at outliers. Where
// there is no norm, the columns of the largest weights are kept from stretching their groups.
std::vector<std::int32_t> WeightLoader::input_order(const Scheme& scheme,
                                                    std::span<const StoredMatrix> matrices,
                                                    const NormWeights* norm) {
  const int cols = matrices.front().shape.cols;
  const int outliers = scheme.layer_format(cols, false, device_.profile()).outliers;
  if (outliers == 0) return {};
  std::vector<float> scores = norm ? std::vector<float>(cols) : column_energies(matrices);
  if (norm) device_.download(norm->scale.data(), scores);
  return outliers_last(scores, outliers);
}

void WeightLoader::round_trunk(const Scheme& scheme, std::span<const Part> parts,
                               std::span<StoredMatrix> matrices, const NormWeights* norm) {
  const int cols = matrices.front().shape.cols;
  const std::vector<std::int32_t> order = input_order(scheme, matrices, norm);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    matrices[i] = rounded(matrices[i],
                          scheme.layer_format(cols, parts[i].sensitive, device_.profile()), order);
  }
}

// All gates and ups get one order, so that a token's inputs are prepared once for all its experts.
void WeightLoader::round_experts(const Scheme& scheme, std::span<StoredExpert> experts,
                                 const NormWeights& norm) {
  const auto apply = [&](StoredMatrix& matrix, bool sensitive,
                         const std::vector<std::int32_t>& order) {
    matrix = rounded(matrix, scheme.layer_format(matrix.shape.cols, sensitive, device_.profile()),
                     order);
  };
  const std::vector<std::int32_t> order = input_order(scheme, {&experts[0].up.matrix, 1}, &norm);
  for (auto& [gate, up, down] : experts) {
    apply(gate.matrix, false, order);
    apply(up.matrix, false, order);
    apply(down.matrix, true, input_order(scheme, {&down.matrix, 1}, nullptr));
  }
}

std::vector<WeightLoader::Stack> WeightLoader::take_stacks(std::span<const Part> parts, int cols,
                                                           Options options) {
  std::vector<StoredMatrix> matrices;
  for (const Part& part : parts) {
    matrices.push_back(take(part.module, part.rows, cols, options));
  }
  if (formats_.trunk && !options.router)
    round_trunk(*formats_.trunk, parts, matrices, options.norm);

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
  Weight weight = load(stack.matrix, bias, options);
  for (const Part& part : stack.parts) {
    report_.add_product(options.router ? "router" : part.module, weight.shape, device_);
  }
  return weight;
}

Weight WeightLoader::load_table(const StoredMatrix& matrix) {
  if (transforms_inputs(matrix)) {
    throw Error("{} is an embedding, which cannot have reordered, scaled or rotated columns",
                matrix.origin);
  }
  return load(matrix, {}, {});
}

Weight WeightLoader::load(const StoredMatrix& matrix, std::span<const float> bias,
                          Options options) {
  const WeightSource stored = source_of(matrix, bias, options);
  const WeightSource source = converted(stored, type_on_device(stored.shape.type));
  claim_memory(matrix, source.shape.packed_bytes());
  Weight weight = device_.load(source);
  report_.add_memory(weight);
  return weight;
}

kernels::ExpertWeights WeightLoader::load_experts(std::span<StoredMatrix> matrices,
                                                  std::span<const std::vector<float>> biases,
                                                  Options options) {
  make_alike(matrices);
  std::vector<WeightSource> stored(matrices.size());
  std::vector<WeightSource> sources(matrices.size());  // which refer to `stored`
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    stored[i] = source_of(matrices[i], biases[i], options);
    sources[i] = converted(stored[i], type_on_device(stored[i].shape.type));
    bytes += sources[i].shape.packed_bytes();
    claim_memory(matrices[i], bytes);
  }
  kernels::ExpertWeights experts = device_.load_experts(sources);
  report_.add_memory(experts);
  return experts;
}

WeightSource WeightLoader::source_of(const StoredMatrix& matrix, std::span<const float> bias,
                                     Options options) {
  WeightSource source{matrix.shape,
                      matrix.read,
                      bias,
                      {matrix.input_order, matrix.input_scales, matrix.input_signs}};
  source.shape.gated = options.gated;
  if (auto& format = source.shape.quantization;
      formats_.activations && !options.router && format && can_take_integer_inputs(*format)) {
    format->activations = formats_.activations;
    gave_activations_ = true;
  }
  return source;
}

std::vector<float> WeightLoader::vector(const std::string& name, int size) {
  const Tensor tensor = checkpoint_.take(name, {size});
  return read_floats(tensor.read, tensor.type, size);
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
