#include "engine/models/weight_loader.h"

#include <algorithm>

#include "base/machine.h"
#include "engine/models/cutting.h"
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

// Of queries, keys and values stacked whole.
std::vector<int> own_qkv_rows(const kernels::Heads& heads, const Share& share) {
  const Range kv = share.kv_heads.below(heads.kv).times(heads.size);
  std::vector<int> rows;
  append(rows, share.query_heads.below(heads.query).times(heads.size));
  append(rows, kv, heads.query_width());
  append(rows, kv, heads.query_width() + heads.kv * heads.size);
  return rows;
}

// Whether the inputs can be cut into runs of `width`, each of which a shard computes for itself.
bool cuts_between_heads(const StoredMatrix& matrix, const WeightShape& shape, int width) {
  if (!shape.quantization) return true;
  return matrix.input_order.empty() && shape.quantization->outliers == 0 &&
         width % column_grain(shape) == 0;
}

}  // namespace

WeightLoader::WeightLoader(Checkpoint& checkpoint, kernels::Device& device, const Formats& formats,
                           Share share)
    : checkpoint_(checkpoint),
      device_(device),
      formats_(formats),
      share_(std::move(share)),
      free_at_start_(device.free_memory()) {}

void WeightLoader::begin_layer(int index) {
  layer_ = index;
  is_held_ = share_.layers.contains(index);
}

std::vector<Weight> WeightLoader::qkv(std::initializer_list<Part> parts, int cols,
                                      const kernels::Heads& heads, Options options) {
  const std::vector<int> own = own_qkv_rows(heads, share_);
  std::vector<Weight> weights;
  Range stacked_rows{0, 0};
  for (Stack& stack : take_stacks(parts, cols, options)) {
    stacked_rows = {stacked_rows.end, stacked_rows.end + stack.projection.matrix.shape.rows};
    std::vector<int> rows;
    for (const int row : own) {
      if (stacked_rows.contains(row)) rows.push_back(row - stacked_rows.begin);
    }
    stack.projection = with_rows(stack.projection, std::move(rows));
    weights.push_back(load_product(stack, options));
  }
  return weights;
}

void WeightLoader::attention_output(const Part& part, const kernels::Heads& heads, Options options,
                                    SelfAttention& into) {
  Stack stack = take_stack({&part, 1}, heads.query_width(), options);
  Projection& output = stack.projection;
  const Range inputs = share_.query_heads.below(heads.query).times(heads.size);
  if (inputs.size() < heads.query_width() &&
      cuts_between_heads(output.matrix, shape_of(output), inputs.size())) {
    output = with_columns(output, inputs);
  } else {
    const Range rows = share_.slice(part.rows, kernels::kGroupMultiple, layer_);
    output = with_rows(output, rows);
    into.first_output = rows.begin;
  }
  into.output = load_product(stack, options);
}

Mlp WeightLoader::mlp(std::initializer_list<Part> up, const Part& down, Options options) {
  options.gated = up.size() > 1;
  const Options down_options{.bias = options.bias, .transposed = options.transposed};
  Stack first = take_stack(up, down.rows, options);
  Stack second = take_stack({&down, 1}, up.begin()->rows, down_options);
  if (share_.is_sharded()) {
    cut_mlp(first.projection, second.projection,
            own_columns(shape_of(second.projection), share_, layer_));
  }
  return {.up = load_product(first, options), .down = load_product(second, down_options)};
}

Weight WeightLoader::router(const Part& part, int cols, bool bias) {
  const Options options{.bias = bias, .router = true};
  return load_product(take_stack({&part, 1}, cols, options), options);
}

void WeightLoader::experts(const std::string& block, const ExpertDimensions& dimensions,
                           const NormWeights& norm, Mixture& into) {
  std::vector<StoredExpert> stored = take_experts(checkpoint_, block, dimensions);
  for (const StoredExpert& expert : stored) {
    for (const Projection* projection : {&expert.gate, &expert.up, &expert.down}) {
      check_format(projection->matrix, formats_.experts.has_value(), kExpertAdvice);
    }
  }
  if (formats_.experts) round_experts(*formats_.experts, stored, norm);

  std::vector<Projection> ups;
  std::vector<Projection> downs;
  for (auto& [gate, up, down] : stored) {
    std::optional<StoredMatrix> both = stacked(gate.matrix, up.matrix);
    if (!both) refuse_stack(gate.matrix, "its gate", up.matrix);
    ups.push_back({*std::move(both), std::move(gate.bias)});
    std::ranges::copy(up.bias, std::back_inserter(ups.back().bias));
    downs.push_back(std::move(down));
  }
  make_alike(ups);
  make_alike(downs);
  if (share_.is_sharded()) into.slots = keep_own_experts(ups, downs);
  into.up = load_experts(ups, {.gated = true});
  into.down = load_experts(downs, {});
  if (!is_held_ || is_empty(into.down.shape())) return;
  report_.add_product("expert_gate", into.up.shape(), device_, into.up.count());
  report_.add_product("expert_up", into.up.shape(), device_, into.up.count());
  report_.add_product("expert_down", into.down.shape(), device_, into.down.count());
}

// Leaves a slice of each expert, or else some experts whole, and then returns their slots.
std::vector<kernels::ExpertId> WeightLoader::keep_own_experts(std::vector<Projection>& ups,
                                                              std::vector<Projection>& downs) {
  if (!share_.layout.expert_parallel) {
    const Range columns = own_columns(shape_of(downs.front()), share_, layer_);
    for (std::size_t i = 0; i < ups.size(); ++i) cut_mlp(ups[i], downs[i], columns);
    return {};
  }
  std::vector<kernels::ExpertId> slots(ups.size(), kernels::kAbsentExpert);
  std::vector<Projection> own_ups;
  std::vector<Projection> own_downs;
  for (const int expert : share_.experts.at(layer_)) {
    slots.at(expert) = static_cast<kernels::ExpertId>(own_ups.size());
    own_ups.push_back(std::move(ups[expert]));
    own_downs.push_back(std::move(downs[expert]));
  }
  ups = std::move(own_ups);
  downs = std::move(own_downs);
  return slots;
}

void WeightLoader::vocabulary(const Vocabulary& modules, int cols, Decoder& into) {
  // Some tied checkpoints store the head anyway. Like transformers, use it if it differs.
  const auto stored = [&](const std::string& name) { return take(name, modules.size, cols, {}); };
  const auto own_rows = [&](const std::string& name) {
    return with_rows({take_vocabulary(name, modules.size, cols)}, share_.vocabulary(modules.size));
  };
  const Projection embedding = own_rows(modules.embedding);
  const bool head_is_stored = contains(modules.head);
  const bool tied =
      head_is_stored ? modules.tied && starts_alike(stored(modules.head), stored(modules.embedding))
                     : modules.tied || modules.bare;
  into.has_head = head_is_stored || !modules.bare;
  into.vocabulary = modules.size;
  is_held_ = share_.is_first_stage() || (tied && share_.is_last_stage());
  into.embedding = load_table(embedding);
  is_held_ = share_.is_last_stage();
  if (!tied) into.untied_head = load(own_rows(modules.head), {});
  if (is_held_) report_.add_product(modules.head, into.head().shape, device_);
}

Weight WeightLoader::position_embedding(const std::string& module, int rows, int cols) {
  is_held_ = share_.is_first_stage();
  return load_table({take(module, rows, cols, {})});
}

kernels::Buffer WeightLoader::kv_scales(const std::string& attention, int heads) {
  const std::vector<float> all = checkpoint_.take_kv_scales(attention, heads);
  const Range own = share_.kv_heads.below(heads);
  std::vector<float> scales;
  for (int index = 0; index < std::ssize(all); ++index) {
    if (own.contains(index % heads)) scales.push_back(all[index]);
  }
  return constants(scales);
}

kernels::Buffer WeightLoader::per_query_head(const std::string& tensor, int heads) {
  const Tensor stored = checkpoint_.take(tensor, {heads});
  const std::vector<float> all = read_floats(stored.read, stored.type, heads);
  const Range own = share_.query_heads.below(heads);
  return constants(std::span(all).subspan(own.begin, own.size()));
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
  std::vector<float> scores =
      norm || !is_held_ ? std::vector<float>(cols) : column_energies(matrices);
  if (norm && is_held_) device_.download(norm->scale.data(), scores);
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

  std::vector<Stack> stacks{{{matrices[0]}, parts.first(1)}};
  for (std::size_t i = 1; i < parts.size(); ++i) {
    Stack& last = stacks.back();
    if (std::optional<StoredMatrix> both = stacked(last.projection.matrix, matrices[i])) {
      last = {{*std::move(both)}, {last.parts.data(), last.parts.size() + 1}};
    } else {
      stacks.push_back({{matrices[i]}, parts.subspan(i, 1)});
    }
  }
  if (!options.bias) return stacks;
  for (auto& [projection, members] : stacks) {
    for (const Part& part : members) {
      std::ranges::copy(vector(part.module + ".bias", part.rows),
                        std::back_inserter(projection.bias));
    }
  }
  return stacks;
}

// The same, where the parts must become one weight.
WeightLoader::Stack WeightLoader::take_stack(std::span<const Part> parts, int cols,
                                             Options options) {
  std::vector<Stack> stacks = take_stacks(parts, cols, options);
  if (stacks.size() > 1) {
    refuse_stack(stacks[0].projection.matrix, parts.front().module, stacks[1].projection.matrix);
  }
  return std::move(stacks[0]);
}

Weight WeightLoader::load_product(const Stack& stack, Options options) {
  Weight weight = load(stack.projection, options);
  if (!is_held_ || is_empty(weight.shape)) return weight;
  for (const Part& part : stack.parts) {
    report_.add_product(options.router ? "router" : part.module, weight.shape, device_);
  }
  return weight;
}

Weight WeightLoader::load_table(const Projection& table) {
  if (transforms_inputs(table.matrix)) {
    throw Error("{} is an embedding, which cannot have reordered, scaled or rotated columns",
                table.matrix.origin);
  }
  return load(table, {});
}

Weight WeightLoader::load(const Projection& projection, Options options) {
  const WeightSource stored = source_of(projection, options);
  const WeightSource source = converted(stored, type_on_device(stored.shape.type));
  if (!is_held_ || is_empty(source.shape)) return {source.shape};
  claim_memory(projection.matrix, source.shape.packed_bytes());
  Weight weight = device_.load(source);
  report_.add_memory(weight);
  return weight;
}

kernels::ExpertWeights WeightLoader::load_experts(std::span<const Projection> experts,
                                                  Options options) {
  kernels::ExpertWeights weights;
  if (!is_held_ || is_empty(experts.front().matrix.shape)) {
    for (const Projection& expert : experts) weights.each.push_back(load(expert, options));
    return weights;
  }
  std::vector<WeightSource> stored(experts.size());
  std::vector<WeightSource> sources(experts.size());  // which refer to `stored`
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < experts.size(); ++i) {
    stored[i] = source_of(experts[i], options);
    sources[i] = converted(stored[i], type_on_device(stored[i].shape.type));
    bytes += sources[i].shape.packed_bytes();
    claim_memory(experts[i].matrix, bytes);
  }
  weights = device_.load_experts(sources);
  report_.add_memory(weights);
  return weights;
}

WeightSource WeightLoader::source_of(const Projection& projection, Options options) {
  const StoredMatrix& matrix = projection.matrix;
  WeightSource source{matrix.shape,
                      matrix.read,
                      projection.bias,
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
  return is_held_ ? read_floats(tensor.read, tensor.type, size) : std::vector<float>();
}

// A device that multiplies in 16 bits needs one type throughout, even if a checkpoint mixes them.
kernels::DType WeightLoader::type_on_device(kernels::DType stored) {
  const kernels::DType wanted = formats_.dtype.value_or(stored);
  if (!narrow_) narrow_ = device_.activation_type(wanted);
  return *narrow_ == kernels::DType::kF32 ? wanted : *narrow_;
}

// Host memory is overcommitted, so without this check the kernel would kill the process instead.
void WeightLoader::claim_memory(const StoredMatrix& matrix, std::size_t bytes) {
  if (report_.resident_bytes() + static_cast<std::int64_t>(bytes) <= free_at_start_) return;
  throw WeightsDoNotFit("{} does not fit: the weights need more than the {} of free memory on {}",
                        matrix.origin, format_bytes(free_at_start_), device_.description());
}

}  // namespace sluice::engine
