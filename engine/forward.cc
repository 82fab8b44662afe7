#include "engine/forward.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::engine {
namespace {

using kernels::Linear;
using kernels::Matrix;

std::size_t bytes_of(const Matrix& matrix) { return matrix.rows * matrix.row_bytes(); }

}  // namespace

// The largest that each kind of activation gets.
struct Forward::Shapes {
  Shapes(const Decoder& model, const kernels::Device& device, const kernels::Workload& workload) {
    const kernels::DType narrow = device.activation_type(model.embedding.shape.type);
    int widest = model.heads.qkv_width();
    for (const DecoderLayer& layer : model.layers) {
      if (const std::optional<Mlp>& mlp = layer.feed_forward.dense) {
        widest = std::max(widest, mlp->up.shape.outputs());
      }
    }
    hidden = {.rows = workload.rows, .cols = model.hidden_size()};
    wide = {.rows = workload.rows, .cols = widest, .type = narrow};
    attended = {.rows = workload.rows, .cols = model.heads.query_width(), .type = narrow};
    logits = {.rows = workload.logit_rows, .cols = model.vocab_size()};
    rotations = {.rows = workload.rows, .cols = model.heads.size};
    router_logits = {.rows = workload.rows, .cols = workload.mixture.experts};
    expert_weights = {.rows = workload.rows, .cols = workload.mixture.active};
    gates = {.rows = workload.rows, .cols = 1};
    routing_bytes = sizeof(kernels::ExpertId) * workload.rows * RoutingLayout(model).pitch;
  }

  Matrix hidden;
  Matrix wide;
  Matrix attended;
  Matrix logits;
  Matrix rotations;
  Matrix router_logits;
  Matrix expert_weights;
  Matrix gates;
  std::size_t routing_bytes;
};

Forward::Activations::Activations(kernels::Device& device, const Matrix& largest)
    : buffer_(device.allocate(bytes_of(largest))), type_(largest.type) {}

Matrix Forward::Activations::view(int rows, int cols) const {
  const Matrix matrix{buffer_.data(), rows, cols, type_};
  SLUICE_CHECK(bytes_of(matrix) <= buffer_.size());
  return matrix;
}

kernels::Workload Forward::workload(const Decoder& model, const kernels::Device& device, int rows,
                                    int sequences, int context) {
  kernels::Workload workload{.rows = rows,
                             .vocab_size = model.vocab_size(),
                             .logit_rows = std::min(rows, device.profile().logit_rows),
                             .heads = model.heads,
                             .sequences = std::min(rows, sequences),
                             .context = context};
  for (const DecoderLayer& layer : model.layers) {
    for (const kernels::Weight* weight : layer.dense_weights()) {
      workload.linear_inputs = std::max(workload.linear_inputs, weight->shape.cols);
      workload.linear_outputs = std::max(workload.linear_outputs, weight->shape.rows);
    }
    if (const std::optional<Mixture>& mixture = layer.feed_forward.mixture) {
      kernels::ExpertLoad& most = workload.mixture;
      most = {.experts = std::max(most.experts, mixture->experts()),
              .active = std::max(most.active, mixture->active),
              .hidden = model.hidden_size(),
              .intermediate = std::max(most.intermediate, mixture->down.shape().cols)};
    }
  }
  return workload;
}

std::int64_t Forward::working_bytes(const Decoder& model, const kernels::Device& device,
                                    const kernels::Workload& workload) {
  const Shapes shapes(model, device, workload);
  const std::size_t activations = 2 * bytes_of(shapes.hidden) + bytes_of(shapes.wide) +
                                  bytes_of(shapes.attended) + bytes_of(shapes.logits) +
                                  model.ropes.size() * bytes_of(shapes.rotations) +
                                  bytes_of(shapes.router_logits) + bytes_of(shapes.expert_weights) +
                                  bytes_of(shapes.gates) + shapes.routing_bytes;
  return static_cast<std::int64_t>(activations) + device.reserved_bytes(workload);
}

Forward::Forward(const Decoder& model, kernels::Device& device, const kernels::Workload& workload,
                 int num_blocks)
    : Forward(model, device, Shapes(model, device, workload), num_blocks) {
  device.reserve(workload);
}

Forward::Forward(const Decoder& model, kernels::Device& device, const Shapes& shapes,
                 int num_blocks)
    : model_(model),
      device_(device),
      logit_rows_(shapes.logits.rows),
      cache_layout_(model, device),
      cache_(device.allocate(num_blocks * cache_layout_.block_bytes)),
      routing_layout_(model),
      routing_(device.allocate(shapes.routing_bytes)),
      routing_copy_(shapes.routing_bytes / sizeof(kernels::ExpertId)),
      hidden_(device, shapes.hidden),
      output_hidden_(device, shapes.hidden),
      wide_(device, shapes.wide),
      attended_(device, shapes.attended),
      logits_(device, shapes.logits),
      router_logits_(device, shapes.router_logits),
      expert_weights_(device, shapes.expert_weights),
      gates_(device, shapes.gates) {
  while (rotations_.size() < model.ropes.size()) rotations_.emplace_back(device, shapes.rotations);
}

void Forward::run(const Batch& batch) {
  Matrix hidden = embed(batch);
  rows_ = hidden.rows;
  const auto is_pruned = [&] { return std::ssize(batch.output_rows) == hidden.rows; };
  const int layers = static_cast<int>(model_.layers.size());
  for (int index = 0; index < layers; ++index) {
    const DecoderLayer& layer = model_.layers[index];
    Matrix attended = attend(batch, index, hidden);
    if (index == layers - 1 && !batch.routes_every_row && !is_pruned()) {
      // Once the last keys and values are cached, only rows that lead to logits matter.
      attended = keep_outputs(batch, attended, wide_);
      hidden = keep_outputs(batch, hidden, output_hidden_);
    }
    device_.run(Linear{.in = attended,
                       .weight = &layer.attention.output,
                       .out = hidden,
                       .accumulate = true,
                       .scale = model_.residual_scale});
    feed_forward(index, hidden);
    layers_run_.fetch_add(1, std::memory_order_relaxed);
  }
  last_layer_rows_ = hidden.rows;
  outputs_ = is_pruned() ? hidden : keep_outputs(batch, hidden, output_hidden_);
}

Forward::Routed Forward::read_routing() {
  const auto experts = std::span(routing_copy_).first(rows_ * routing_layout_.pitch);
  if (!experts.empty()) device_.read(routing_.data(), std::as_writable_bytes(experts));
  return {experts, last_layer_rows_};
}

Matrix Forward::logits(int first_output, int count) {
  SLUICE_CHECK(first_output + count <= outputs_.rows);
  const Matrix out = logits_.view(count, model_.vocab_size());
  device_.run(Linear{.in = outputs_.slice(first_output, count),
                     .norm = model_.final_norm.view(),
                     .weight = &model_.head(),
                     .out = out,
                     .scale = model_.logit_scale});
  layers_run_.fetch_add(1, std::memory_order_relaxed);
  return out;
}

Matrix Forward::embed(const Batch& batch) {
  const int rows = static_cast<int>(batch.tokens.size());
  const Matrix hidden = hidden_.view(rows, model_.hidden_size());
  device_.run(kernels::Embed{.table = &model_.embedding,
                             .ids = batch.tokens,
                             .out = hidden,
                             .scale = model_.embedding_scale});
  if (model_.position_embedding) {
    device_.run(kernels::Embed{.table = &*model_.position_embedding,
                               .ids = batch.positions,
                               .out = hidden,
                               .accumulate = true});
  }
  for (std::size_t i = 0; i < model_.ropes.size(); ++i) {
    const Rope& rope = model_.ropes[i];
    device_.run(kernels::Rotations{batch.positions, rope.frequencies.data<float>(), rope.scale,
                                   rotations_[i].view(rows, model_.heads.size)});
  }
  return hidden;
}

Matrix Forward::attend(const Batch& batch, int layer, Matrix hidden) {
  const SelfAttention& block = model_.layers[layer].attention;
  const CacheLayout::Place place = cache_layout_.layers[layer];
  kernels::Attention op{.qkv = wide_.view(hidden.rows, model_.heads.qkv_width()),
                        .heads = model_.heads,
                        .query_norm = block.query_norm.view(),
                        .key_norm = block.key_norm.view(),
                        .sequences = batch.sequences[place.group],
                        .cache = {cache_.data() + place.offset, cache_layout_.block_bytes,
                                  model_.kv_type, block.kv_scales.data<float>()},
                        .window = block.window,
                        .scale = block.scale,
                        .out = attended_.view(hidden.rows, model_.heads.query_width()),
                        .norms_span_heads = block.norms_span_heads,
                        .clip = block.clip,
                        .sinks = block.sinks.data<float>()};
  if (block.rope) op.rotations = rotations_[*block.rope].view(hidden.rows, model_.heads.size);
  Linear project{.in = hidden, .norm = block.norm.view(), .out = op.qkv};
  for (const kernels::Weight& weight : block.qkv) {
    project.weight = &weight;
    device_.run(project);
    project.first_output += weight.shape.outputs();
  }
  device_.run(op);
  return op.out;
}

Matrix Forward::keep_outputs(const Batch& batch, Matrix all, const Activations& into) {
  const Matrix kept = into.view(static_cast<int>(batch.output_rows.size()), all.cols);
  device_.run(kernels::Gather{all, batch.output_rows, kept});
  return kept;
}

// A shared expert reads the hidden state before the others add to it, and adds its own part last.
void Forward::feed_forward(int layer, Matrix hidden) {
  const FeedForward& block = model_.layers[layer].feed_forward;
  if (!block.dense) return mix(layer, hidden);
  const Mlp& mlp = *block.dense;
  const auto project = [&](const kernels::Weight& weight, kernels::Activation activation,
                           const Activations& into) {
    const Matrix out = into.view(hidden.rows, weight.shape.outputs());
    device_.run(Linear{hidden, block.norm.view(), &weight, activation, out});
    return out;
  };
  Linear down{.in = project(mlp.up, block.activation, wide_),
              .weight = &mlp.down,
              .out = hidden,
              .accumulate = true,
              .scale = model_.residual_scale};
  if (mlp.gate) down.row_scales = project(*mlp.gate, kernels::Activation::kSigmoid, gates_).row(0);
  if (block.mixture) mix(layer, hidden);
  device_.run(down);
}

void Forward::mix(int layer, Matrix hidden) {
  const FeedForward& block = model_.layers[layer].feed_forward;
  const Mixture& mixture = *block.mixture;
  kernels::Route route{
      .logits = router_logits_.view(hidden.rows, mixture.experts()),
      .routing = mixture.routing,
      .out = {.experts = routing_.data<kernels::ExpertId>() + routing_layout_.layers[layer].offset,
              .pitch = routing_layout_.pitch,
              .weights = expert_weights_.view(hidden.rows, mixture.active).row(0),
              .active = mixture.active}};
  route.routing.scale *= model_.residual_scale;
  device_.run(Linear{
      .in = hidden, .norm = block.norm.view(), .weight = &mixture.router, .out = route.logits});
  device_.run(route);
  device_.run(kernels::Experts{hidden, block.norm.view(), route.out, &mixture.up, block.activation,
                               &mixture.down, hidden});
}

}  // namespace sluice::engine
