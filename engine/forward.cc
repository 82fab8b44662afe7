#include "engine/forward.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace sluice::engine {
namespace {

using kernels::Linear;
using kernels::Matrix;

// Expert ids are only ever copied as a Matrix, so any type of their size will do.
constexpr kernels::DType kRoutingType = kernels::DType::kF16;

std::size_t bytes_of(const Matrix& matrix) { return matrix.rows * matrix.row_bytes(); }

bool needs_all_heads(const Decoder& model, const SelfAttention& attention) {
  return attention.output.shape.cols > model.own_heads().query_width();
}

}  // namespace

// The largest that each kind of activation gets. Those that a rank does not need have no columns.
struct Forward::Shapes {
  Shapes(const Decoder& model, const kernels::Device& device, const kernels::Workload& workload) {
    const Share& share = model.share;
    const kernels::Heads heads = model.own_heads();
    const kernels::DType narrow = device.activation_type(model.embedding.shape.type);
    wide = {.rows = workload.rows, .cols = heads.qkv_width(), .type = narrow};
    all_attended = {.rows = workload.rows, .type = narrow};
    for (const auto& [attention, feed_forward] : model.own_layers()) {
      if (feed_forward.dense)
        wide.cols = std::max(wide.cols, feed_forward.dense->up.shape.outputs());
      if (needs_all_heads(model, attention)) all_attended.cols = model.heads.query_width();
    }
    hidden = {.rows = workload.rows, .cols = model.hidden_size()};
    output_hidden = {.rows = workload.rows + (share.is_sharded() ? 1 : 0), .cols = hidden.cols};
    attended = {.rows = workload.rows, .cols = heads.query_width(), .type = narrow};
    if (share.is_last_stage()) {
      logits = {.rows = workload.logit_rows, .cols = model.vocab_size()};
      const int widest = share.vocabulary(logits.cols, 0).size();
      if (share.is_sharded()) own_logits = {.rows = logits.rows, .cols = widest};
    }
    rotations = {.rows = workload.rows, .cols = heads.size};
    router_logits = {.rows = workload.rows, .cols = workload.mixture.experts};
    expert_weights = {.rows = workload.rows, .cols = workload.mixture.active};
    gates = {.rows = workload.rows, .cols = 1};
    routing = {.rows = workload.rows, .cols = RoutingLayout(model).pitch, .type = kRoutingType};
  }

  kernels::Traffic traffic() const {
    kernels::Traffic traffic{hidden, {own_logits, routing}};
    if (all_attended.cols > 0) traffic.parts.push_back(attended);
    return traffic;
  }

  Matrix hidden;
  Matrix output_hidden;
  Matrix wide;
  Matrix attended;
  Matrix all_attended;
  Matrix logits;
  Matrix own_logits;
  Matrix rotations;
  Matrix router_logits;
  Matrix expert_weights;
  Matrix gates;
  Matrix routing;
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
                             .heads = model.own_heads(),
                             .sequences = std::min(rows, sequences),
                             .context = context};
  for (const DecoderLayer& layer : model.own_layers()) {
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
                                    const kernels::Collectives* collectives,
                                    const kernels::Workload& workload) {
  const Shapes shapes(model, device, workload);
  std::size_t activations = model.ropes.size() * bytes_of(shapes.rotations);
  for (const Matrix& matrix :
       {shapes.hidden, shapes.output_hidden, shapes.wide, shapes.attended, shapes.all_attended,
        shapes.logits, shapes.own_logits, shapes.router_logits, shapes.expert_weights, shapes.gates,
        shapes.routing}) {
    activations += bytes_of(matrix);
  }
  return static_cast<std::int64_t>(activations) + device.reserved_bytes(workload) +
         (collectives ? collectives->reserved_bytes(shapes.traffic()) : 0);
}

Forward::Forward(const Decoder& model, kernels::Device& device, const kernels::Workload& workload,
                 int num_blocks, kernels::Collectives* collectives)
    : Forward(model, device, Shapes(model, device, workload), num_blocks, collectives) {
  SLUICE_CHECK(collectives != nullptr || model.share.layout.ranks() == 1);
  device.reserve(workload);
  if (collectives) collectives->reserve(Shapes(model, device, workload).traffic());
}

Forward::Forward(const Decoder& model, kernels::Device& device, const Shapes& shapes,
                 int num_blocks, kernels::Collectives* collectives)
    : model_(model),
      device_(device),
      collectives_(collectives),
      heads_(model.own_heads()),
      logit_rows_(shapes.logits.rows),
      zero_row_(shapes.hidden.rows),
      cache_layout_(model, device),
      cache_(device.allocate(num_blocks * cache_layout_.block_bytes)),
      routing_layout_(model),
      routing_(device.allocate(bytes_of(shapes.routing))),
      hidden_(device, shapes.hidden),
      output_hidden_(device, shapes.output_hidden),
      wide_(device, shapes.wide),
      attended_(device, shapes.attended),
      all_attended_(device, shapes.all_attended),
      logits_(device, shapes.logits),
      own_logits_(device, shapes.own_logits),
      router_logits_(device, shapes.router_logits),
      expert_weights_(device, shapes.expert_weights),
      gates_(device, shapes.gates) {
  while (rotations_.size() < model.ropes.size()) rotations_.emplace_back(device, shapes.rotations);
  if (!model.share.is_sharded()) return;
  for (int shard = 0; shard < model.share.layout.tensor; ++shard) {
    head_widths_.push_back(heads_.query_width());
    vocabulary_widths_.push_back(model.share.vocabulary(model.vocab_size(), shard).size());
  }
  own_ids_.resize(zero_row_);
  own_rows_.resize(zero_row_);
  zero_rows_.assign(zero_row_, zero_row_);
  const Matrix zeros = output_hidden_.view(zero_row_ + 1, model.hidden_size()).slice(zero_row_, 1);
  device.write(zeros.data, std::vector<std::byte>(bytes_of(zeros)));
}

// The routing travels with the hidden state, so that the last stage knows all of it.
void Forward::run(const Batch& batch) {
  rows_ = batch.rows();
  Matrix hidden = hidden_.view(rows_, model_.hidden_size());
  if (model_.share.is_first_stage()) {
    embed(batch, hidden);
  } else {
    collectives_->receive(hidden);
    if (routing_layout_.pitch > 0) collectives_->receive(routing(rows_));
  }
  for (std::size_t i = 0; i < model_.ropes.size(); ++i) {
    const Rope& rope = model_.ropes[i];
    device_.run(kernels::Rotations{batch.positions, rope.frequencies.data<float>(), rope.scale,
                                   rotations_[i].view(rows_, heads_.size)});
  }

  bool is_pruned = std::ranges::equal(batch.output_rows, std::views::iota(0, rows_));
  for (int index = model_.stage().begin; index < model_.stage().end; ++index) {
    Matrix attended = attend(batch, index, hidden);
    if (index + 1 == std::ssize(model_.layers) && !batch.routes_every_row && !is_pruned) {
      // Once the last keys and values are cached, only rows that lead to logits matter.
      attended = keep_outputs(batch, attended, wide_);
      hidden = keep_outputs(batch, hidden, output_hidden_);
      is_pruned = true;
    }
    project_attended(index, attended, hidden);
    add_up(hidden);
    feed_forward(index, hidden);
    add_up(hidden);
    layers_run_.fetch_add(1, std::memory_order_relaxed);
  }

  if (model_.share.is_last_stage()) {
    last_layer_rows_ = hidden.rows;
    outputs_ = is_pruned ? hidden : keep_outputs(batch, hidden, output_hidden_);
  } else {
    collectives_->send(hidden);
    if (routing_layout_.pitch > 0) collectives_->send(routing(rows_));
  }
}

void Forward::read_routing(Routed& out) {
  out.experts.resize(static_cast<std::size_t>(rows_) * routing_layout_.pitch);
  out.last_layer_rows = last_layer_rows_;
  if (out.experts.empty()) return;
  device_.read_in_step(routing_.data(), std::as_writable_bytes(std::span(out.experts)));
}

void Forward::read_outputs(int first_output, std::vector<float>& out) {
  out.resize(static_cast<std::size_t>(outputs_.rows - first_output) * outputs_.cols);
  if (out.empty()) return;
  device_.read_in_step(outputs_.row(first_output), std::as_writable_bytes(std::span(out)));
}

Matrix Forward::logits(int first_output, int count) {
  SLUICE_CHECK(first_output + count <= outputs_.rows);
  const Matrix out = logits_.view(count, model_.vocab_size());
  const bool is_sharded = model_.share.is_sharded();
  const Matrix own = is_sharded ? own_logits_.view(count, model_.head().shape.rows) : out;
  device_.run(Linear{.in = outputs_.slice(first_output, count),
                     .norm = model_.final_norm.view(),
                     .weight = &model_.head(),
                     .out = own,
                     .scale = model_.logit_scale});
  if (is_sharded) collectives_->all_gather(own, vocabulary_widths_, out);
  layers_run_.fetch_add(1, std::memory_order_relaxed);
  return out;
}

void Forward::embed(const Batch& batch, Matrix hidden) {
  if (model_.share.is_sharded()) {
    embed_sharded(batch.tokens, hidden);
  } else {
    device_.run(kernels::Embed{.table = &model_.embedding,
                               .ids = batch.tokens,
                               .out = hidden,
                               .scale = model_.embedding_scale,
                               .chosen = batch.chosen});
  }
  if (model_.position_embedding) {
    device_.run(kernels::Embed{.table = &*model_.position_embedding,
                               .ids = batch.positions,
                               .out = hidden,
                               .accumulate = true});
  }
}

// To a hidden state of zeros, each shard adds the tokens that it has, and zeros for the others.
void Forward::embed_sharded(std::span<const TokenId> tokens, Matrix hidden) {
  const Range own = model_.share.vocabulary(model_.vocab_size());
  for (int row = 0; row < hidden.rows; ++row) {
    SLUICE_CHECK(tokens[row] >= 0);
    const bool is_own = own.contains(tokens[row]);
    own_ids_[row] = is_own ? tokens[row] - own.begin : 0;
    own_rows_[row] = is_own ? row : zero_row_;
  }
  const Matrix found = output_hidden_.view(zero_row_ + 1, hidden.cols);
  device_.run(kernels::Embed{.table = &model_.embedding,
                             .ids = std::span(own_ids_).first(hidden.rows),
                             .out = found.slice(0, hidden.rows),
                             .scale = model_.embedding_scale});
  device_.run(kernels::Gather{found, std::span(own_rows_).first(hidden.rows), addend(hidden)});
  device_.run(kernels::Gather{found, std::span(zero_rows_).first(hidden.rows), hidden});
  add_up(hidden);
}

Matrix Forward::attend(const Batch& batch, int layer, Matrix hidden) {
  const SelfAttention& block = model_.layers[layer].attention;
  const CacheLayout::Place place = cache_layout_.layers[layer];
  kernels::Attention op{.qkv = wide_.view(hidden.rows, heads_.qkv_width()),
                        .heads = heads_,
                        .query_norm = block.query_norm.view(),
                        .key_norm = block.key_norm.view(),
                        .sequences = batch.sequences[place.group],
                        .cache = {cache_.data() + place.offset, cache_layout_.block_bytes,
                                  model_.kv_type, block.kv_scales.data<float>()},
                        .window = block.window,
                        .scale = block.scale,
                        .out = attended_.view(hidden.rows, heads_.query_width()),
                        .norms_span_heads = block.norms_span_heads,
                        .clip = block.clip,
                        .sinks = block.sinks.data<float>()};
  if (block.rope) op.rotations = rotations_[*block.rope].view(hidden.rows, heads_.size);
  Linear project{.in = hidden, .norm = block.norm.view(), .out = op.qkv};
  for (const kernels::Weight& weight : block.qkv) {
    project.weight = &weight;
    device_.run(project);
    project.first_output += weight.shape.outputs();
  }
  device_.run(op);
  return op.out;
}

void Forward::project_attended(int layer, Matrix attended, Matrix hidden) {
  const SelfAttention& block = model_.layers[layer].attention;
  if (needs_all_heads(model_, block)) {
    const Matrix all = all_attended_.view(attended.rows, model_.heads.query_width());
    collectives_->all_gather(attended, head_widths_, all);
    attended = all;
  }
  if (is_empty(block.output.shape)) return;
  device_.run(Linear{.in = attended,
                     .weight = &block.output,
                     .out = addend(hidden),
                     .accumulate = true,
                     .first_output = block.first_output,
                     .scale = model_.residual_scale});
}

Matrix Forward::keep_outputs(const Batch& batch, Matrix all, const Activations& into) {
  const Matrix kept = into.view(static_cast<int>(batch.output_rows.size()), all.cols);
  device_.run(kernels::Gather{all, batch.output_rows, kept});
  return kept;
}

// A shared expert reads the hidden state before the others add to it, and adds its own part last.
void Forward::feed_forward(int layer, Matrix hidden) {
  const FeedForward& block = model_.layers[layer].feed_forward;
  if (!block.dense || is_empty(block.dense->down.shape)) return mix(layer, hidden);
  const Mlp& mlp = *block.dense;
  const auto project = [&](const kernels::Weight& weight, kernels::Activation activation,
                           const Activations& into) {
    const Matrix out = into.view(hidden.rows, weight.shape.outputs());
    device_.run(Linear{hidden, block.norm.view(), &weight, activation, out});
    return out;
  };
  Linear down{.in = project(mlp.up, block.activation, wide_),
              .weight = &mlp.down,
              .out = addend(hidden),
              .accumulate = true,
              .scale = model_.residual_scale};
  if (mlp.gate) down.row_scales = project(*mlp.gate, kernels::Activation::kSigmoid, gates_).row(0);
  mix(layer, hidden);
  device_.run(down);
}

void Forward::mix(int layer, Matrix hidden) {
  const FeedForward& block = model_.layers[layer].feed_forward;
  if (!block.mixture) return;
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
  if (is_empty(mixture.down.shape())) return;
  device_.run(kernels::Experts{hidden, block.norm.view(), route.out, &mixture.up, block.activation,
                               &mixture.down, addend(hidden), mixture.slots});
}

Matrix Forward::routing(int rows) const {
  return {routing_.data(), rows, routing_layout_.pitch, kRoutingType};
}

Matrix Forward::addend(Matrix hidden) {
  return model_.share.is_sharded() ? collectives_->addend(hidden) : hidden;
}

void Forward::add_up(Matrix hidden) {
  if (model_.share.is_sharded()) collectives_->all_reduce(hidden);
}

}  // namespace sluice::engine
