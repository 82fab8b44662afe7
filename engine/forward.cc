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
      widest = std::max(widest, layer.feed_forward.up.shape.outputs());
    }
    hidden = {.rows = workload.rows, .cols = model.hidden_size()};
    wide = {.rows = workload.rows, .cols = widest, .type = narrow};
    attended = {.rows = workload.rows, .cols = model.heads.query_width(), .type = narrow};
    logits = {.rows = workload.logit_rows, .cols = model.vocab_size()};
    rotations = {.rows = workload.rows, .cols = model.heads.size};
  }

  Matrix hidden;
  Matrix wide;
  Matrix attended;
  Matrix logits;
  Matrix rotations;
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
    for (const kernels::Weight* weight : layer.weights()) {
      workload.linear_inputs = std::max(workload.linear_inputs, weight->shape.cols);
      workload.linear_outputs = std::max(workload.linear_outputs, weight->shape.rows);
    }
  }
  return workload;
}

std::int64_t Forward::working_bytes(const Decoder& model, const kernels::Device& device,
                                    const kernels::Workload& workload) {
  const Shapes shapes(model, device, workload);
  const std::size_t activations = 2 * bytes_of(shapes.hidden) + bytes_of(shapes.wide) +
                                  bytes_of(shapes.attended) + bytes_of(shapes.logits) +
                                  model.ropes.size() * bytes_of(shapes.rotations);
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
      hidden_(device, shapes.hidden),
      output_hidden_(device, shapes.hidden),
      wide_(device, shapes.wide),
      attended_(device, shapes.attended),
      logits_(device, shapes.logits) {
  while (rotations_.size() < model.ropes.size()) rotations_.emplace_back(device, shapes.rotations);
}

void Forward::run(const Batch& batch) {
  Matrix hidden = embed(batch);
  const int layers = static_cast<int>(model_.layers.size());
  for (int index = 0; index < layers; ++index) {
    const DecoderLayer& layer = model_.layers[index];
    Matrix attended = attend(batch, index, hidden);
    if (index == layers - 1 && std::ssize(batch.output_rows) < hidden.rows) {
      // Once the last keys and values are cached, only rows that lead to logits matter.
      attended = keep_outputs(batch, attended, wide_);
      hidden = keep_outputs(batch, hidden, output_hidden_);
    }
    device_.run(Linear{
        .in = attended, .weight = &layer.attention.output, .out = hidden, .accumulate = true});
    feed_forward(layer.feed_forward, hidden);
    layers_run_.fetch_add(1, std::memory_order_relaxed);
  }
  outputs_ = hidden;
}

Matrix Forward::logits(int first_output, int count) {
  SLUICE_CHECK(first_output + count <= outputs_.rows);
  const Matrix out = logits_.view(count, model_.vocab_size());
  device_.run(Linear{.in = outputs_.slice(first_output, count),
                     .norm = model_.final_norm.view(),
                     .weight = &model_.head(),
                     .out = out});
  layers_run_.fetch_add(1, std::memory_order_relaxed);
  return out;
}

Matrix Forward::embed(const Batch& batch) {
  const int rows = static_cast<int>(batch.tokens.size());
  const Matrix hidden = hidden_.view(rows, model_.hidden_size());
  device_.run(kernels::Embed{&model_.embedding, batch.tokens, hidden});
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
                        .out = attended_.view(hidden.rows, model_.heads.query_width())};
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

void Forward::feed_forward(const FeedForward& block, Matrix hidden) {
  const Matrix middle = wide_.view(hidden.rows, block.up.shape.outputs());
  device_.run(Linear{.in = hidden,
                     .norm = block.norm.view(),
                     .weight = &block.up,
                     .activation = block.activation,
                     .out = middle});
  device_.run(Linear{.in = middle, .weight = &block.down, .out = hidden, .accumulate = true});
}

}  // namespace sluice::engine
