#pragma once

#include <span>
#include <vector>

#include "engine/models/decoder.h"
#include "engine/slot.h"
#include "kernels/device.h"
#include "scheduler/plan.h"

namespace sluice::engine {

// Makes embeddings from the last layer's hidden states, on the host. Positions are added in order,
// so the result does not depend on how a prompt was chunked.
class Pooler {
 public:
  Pooler(const Decoder& model, kernels::Device& device);

  // How many of the chunk's last rows go into its sequence's embedding.
  static int rows_of(const scheduler::Chunk& chunk, const Slot& slot);

  // Takes the states of those rows. The prompt's last chunk gets the embedding in its result.
  void add(const scheduler::Chunk& chunk, std::span<const float> states, Slot& slot,
           scheduler::ChunkResult& result) const;

 private:
  void add_normalized(std::span<const float> state, std::span<double> sum) const;

  std::size_t width_;
  // The model's final norm.
  std::vector<float> scale_;
  std::vector<float> bias_;
  double epsilon_;
  bool centered_;
};

}  // namespace sluice::engine
