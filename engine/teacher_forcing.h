#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/forward.h"

namespace sluice::engine {

// Gives a model's whole logits along a given sequence, a few rows at a time, so that two models can
// be compared in little memory. Every step is exact.
class TeacherForcing {
 public:
  // For sequences of up to `context` tokens, run `step_tokens` at a time.
  TeacherForcing(const Decoder& model, kernels::Device& device, int context,
                 std::optional<int> step_tokens);

  // Forgets the last sequence. `tokens` must live until its last row has been read.
  void start(std::span<const TokenId> tokens, int first_position);

  // Fills `logits` with whole rows: those of `first_position` and then of each later one.
  void read(std::span<float> logits);

 private:
  void step();

  kernels::Device& device_;
  int vocab_size_;
  int step_tokens_;
  std::vector<std::vector<std::int32_t>> block_tables_;  // per cache group
  Forward forward_;

  std::span<const TokenId> tokens_;
  int first_position_ = 0;
  int computed_ = 0;  // tokens
  Batch batch_;
  int outputs_read_ = 0;  // of the batch
};

}  // namespace sluice::engine
