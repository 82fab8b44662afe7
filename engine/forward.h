#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/cache_layout.h"
#include "engine/models/decoder.h"
#include "engine/routing_layout.h"
#include "kernels/collectives.h"
#include "kernels/device.h"

namespace sluice::engine {

// The tokens of one step, a row each.
struct Batch {
  std::vector<TokenId> tokens;
  const TokenId* chosen = nullptr;  // what negative tokens stand for, as in kernels::Embed
  std::vector<std::int32_t> positions;
  std::vector<std::vector<kernels::SequenceRows>> sequences;  // per cache group
  std::vector<std::int32_t> output_rows;  // those whose logits or final states are wanted
  bool routes_every_row = false;  // even in the last layer, where only the output rows need it

  int rows() const { return static_cast<int>(tokens.size()); }

  // Keeps the memory, and all that is not about rows.
  void clear() {
    tokens.clear();
    positions.clear();
    for (auto& group : sequences) group.clear();
    output_rows.clear();
  }
};

// Runs a rank's share of a Decoder. It owns the activations and the KV pool, all allocated up
// front. Its calls belong to a step of the device, and every rank must make the same ones. A lone
// rank has no `collectives`.
class Forward {
 public:
  // The operations of steps with up to so many rows and sequences, of up to `context` tokens.
  static kernels::Workload workload(const Decoder& model, const kernels::Device& device, int rows,
                                    int sequences, int context);

  // All the device memory that it takes, but for the KV pool.
  static std::int64_t working_bytes(const Decoder& model, const kernels::Device& device,
                                    const kernels::Collectives* collectives,
                                    const kernels::Workload& workload);

  Forward(const Decoder& model, kernels::Device& device, const kernels::Workload& workload,
          int num_blocks, kernels::Collectives* collectives = nullptr);

  // Runs the stage's layers, adding the batch to the cache. What follows is for the last stage.
  void run(const Batch& batch);

  // For up to logit_rows() of the last batch's output rows. Valid until the next call.
  kernels::Matrix logits(int first_output, int count);
  int logit_rows() const { return logit_rows_; }

  // Where a batch's tokens went, as RoutingLayout has it.
  struct Routed {
    std::vector<kernels::ExpertId> experts;
    int last_layer_rows = 0;
  };

  // Both are about the last batch, and fill `out` by the time that the step is over. The outputs
  // are hidden states before the final norm, from `first_output` on.
  void read_routing(Routed& out);
  void read_outputs(int first_output, std::vector<float>& out);

  std::uint64_t layers_run() const { return layers_run_.load(std::memory_order_relaxed); }

 private:
  class Activations {
   public:
    Activations(kernels::Device& device, const kernels::Matrix& largest);
    kernels::Matrix view(int rows, int cols) const;

   private:
    kernels::Buffer buffer_;
    kernels::DType type_;
  };

  struct Shapes;

  Forward(const Decoder& model, kernels::Device& device, const Shapes& shapes, int num_blocks,
          kernels::Collectives* collectives);

  void embed(const Batch& batch, kernels::Matrix hidden);
  void embed_sharded(std::span<const TokenId> tokens, kernels::Matrix hidden);
  void project_attended(int layer, kernels::Matrix attended, kernels::Matrix hidden);
  kernels::Matrix attend(const Batch& batch, int layer, kernels::Matrix hidden);
  kernels::Matrix keep_outputs(const Batch& batch, kernels::Matrix all, const Activations& into);
  void feed_forward(int layer, kernels::Matrix hidden);
  void mix(int layer, kernels::Matrix hidden);
  kernels::Matrix routing(int rows) const;
  // Where a block accumulates its result, and then how that reaches the hidden state.
  kernels::Matrix addend(kernels::Matrix hidden);
  void add_up(kernels::Matrix hidden);

  const Decoder& model_;
  kernels::Device& device_;
  kernels::Collectives* collectives_;
  kernels::Heads heads_;  // this shard's
  int logit_rows_;
  int zero_row_;  // in a sharded `output_hidden_`, past those that any step writes
  CacheLayout cache_layout_;
  kernels::Buffer cache_;
  RoutingLayout routing_layout_;
  kernels::Buffer routing_;
  Activations hidden_;
  Activations output_hidden_;
  Activations wide_;  // in turn: q, k and v; the output rows' attention; the feed-forward's middle
  Activations attended_;
  Activations all_attended_;  // by every shard's heads
  Activations logits_;
  Activations own_logits_;  // if the vocabulary is sharded
  Activations router_logits_;
  Activations expert_weights_;
  Activations gates_;
  std::vector<Activations> rotations_;
  std::vector<int> head_widths_;  // of each shard
  std::vector<int> vocabulary_widths_;
  // For embed_sharded(), with room for a step's rows.
  std::vector<std::int32_t> own_ids_;
  std::vector<std::int32_t> own_rows_;
  std::vector<std::int32_t> zero_rows_;
  int rows_ = 0;
  int last_layer_rows_ = 0;
  kernels::Matrix outputs_;  // the last batch's output rows, after the last layer
  std::atomic<std::uint64_t> layers_run_ = 0;
};

}  // namespace sluice::engine
