#pragma once

#include <utility>
#include <vector>

#include "base/error.h"
#include "scheduler/plan.h"

namespace sluice::engine {

// What an executor knows of a running sequence.
struct Slot {
  explicit Slot(scheduler::Admission admission)
      : sampling(std::move(admission.sampling)),
        tokens(std::move(admission.tokens)),
        prompt_length(admission.prompt_length) {}

  // Leaves a place for the token that follows the chunk, and for one that is still being sampled.
  void write_tokens(const scheduler::Chunk& chunk) {
    SLUICE_CHECK(!chunk.tokens.empty() && chunk.position <= std::ssize(tokens));
    if (chunk.end() >= std::ssize(tokens)) tokens.resize(chunk.end() + 1);
    for (int position = chunk.position; const TokenId token : chunk.tokens) {
      if (token != scheduler::kUnsampledToken) tokens[position] = token;
      ++position;
    }
  }

  void write_blocks(const scheduler::Chunk& chunk) {
    block_tables.resize(chunk.block_tables.size());
    for (std::size_t group = 0; group < block_tables.size(); ++group) {
      std::vector<scheduler::BlockId>& table = block_tables[group];
      SLUICE_CHECK(chunk.first_block <= std::ssize(table));
      table.resize(chunk.first_block);
      table.insert(table.end(), chunk.block_tables[group].begin(), chunk.block_tables[group].end());
    }
  }

  scheduler::SamplingParams sampling;
  std::vector<TokenId> tokens;
  int prompt_length;
  std::vector<std::vector<scheduler::BlockId>> block_tables;  // per cache group
  std::vector<double> pooled;  // the sum of the final hidden states so far, for an embedding
};

}  // namespace sluice::engine
