#include "engine/forward.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::engine {
namespace {

using kernels::Linear;
using kernels::Matrix;

int widest_activation(const Decoder& model) {
  int widest = std::max(model.hidden_size(), model.heads.qkv_width());
  for (const DecoderLayer& layer : model.layers) {
    widest = std::max(widest, layer.feed_forward.up.shape.outputs());
  }
  return widest;
}

}  // namespace

Forward::Activations::Activations(kernels::Device& device, int rows, int cols)
    : buffer_(device.allocate(sizeof(float) * rows * cols)) {}

Matrix Forward::Activations::view(int rows, int cols) const {
  SLUICE_CHECK(sizeof(float) * rows * cols <= buffer_.size());
  return {buffer_.data<float>(), rows, cols};
}

Forward::Forward(const Decoder& model, kernels::Device& device, int max_rows, int num_blocks)
    : model_(model),
      device_(device),
      cache_layout_(model, device),
      cache_(device.allocate(num_blocks * cache_layout_.block_bytes)),
      hidden_(device, max_rows, model.hidden_size()),
      output_hidden_(device, max_rows, model.hidden_size()),
      wide_(device, max_rows, widest_activation(model)),
      attended_(device, max_rows, model.heads.query_width()),
      logits_(device, kLogitRows, model.vocab_size()) {
  while (rotations_.size() < model.ropes.size()) {
    rotations_.emplace_back(device, max_rows, model.heads.size);
  }
  device.reserve({max_rows, widest_activation(model), model.vocab_size()});
}

std::int64_t Forward::activation_bytes(const Decoder& model, int max_rows) {
  // The widest counts twice, for the device's scratch copy.
  const std::int64_t row =
      2 * model.hidden_size() + 2 * widest_activation(model) + model.heads.query_width();
  return std::int64_t{sizeof(float)} * (row * max_rows + kLogitRows * model.vocab_size());
}

void Forward::run(const Batch& batch) {
  Matrix hidden = embed(batch);
  const int layers = static_cast<int>(model_.layers.size());
  for (int index = 0; index < layers; ++index) {
    const DecoderLayer& layer = model_.layers[index];
    Matrix attended = attend(batch, index, hidden);
    if (index == layers - 1) {
      // Once the last keys and values are cached, only rows that lead to logits matter.
      attended = keep_outputs(batch, attended, wide_);
      hidden = keep_outputs(batch, hidden, output_hidden_);
    }
    device_.run(Linear{
        .in = attended, .weight = &layer.attention.output, .out = hidden, .accumulate = true});
    feed_forward(layer.feed_forward, hidden);
    layers_run_.fetch_add(1, std::memory_order_relaxed);
  }
}

Matrix Forward::logits(int first_output, int count) {
  const Matrix hidden = output_hidden_.view(first_output + count, model_.hidden_size());
  const Matrix out = logits_.view(count, model_.vocab_size());
  device_.run(Linear{.in = hidden.slice(first_output, count),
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
                        .cache = {cache_.data() + place.offset, cache_layout_.block_bytes},
                        .window = block.window,
                        .scale = block.scale,
                        .out = attended_.view(hidden.rows, model_.heads.query_width())};
  if (block.rope) op.rotations = rotations_[*block.rope].view(hidden.rows, model_.heads.size);
  device_.run(Linear{.in = hidden, .norm = block.norm.view(), .weight = &block.qkv, .out = op.qkv});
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
