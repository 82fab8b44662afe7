#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/routines.h"

namespace sluice::kernels::cpu {

// Cuts attention into tasks for the pool.
class AttentionRunner {
 public:
  AttentionRunner(const Routines& routines, ThreadPool& pool) : routines_(routines), pool_(pool) {}

  void reserve(int rows);
  void run(const Attention& op);

 private:
  // Tokens of one sequence that fall in one block, so that no two threads write to one cache line.
  struct Run {
    const SequenceRows* sequence;
    int first_token;
    int end_token;
  };

  void normalize_rows(const Attention& op);
  void append(const Attention& op);
  void attend_by_tile(const Attention& op, int tiles);
  void attend_by_segment(const Attention& op, int tiles, int segments);
  int tile_height(const Attention& op) const;
  QueryTile tile_at(const Attention& op, int index) const;

  const Routines& routines_;
  ThreadPool& pool_;
  std::vector<Run> runs_;
  std::vector<int> tile_ends_;  // per sequence: how many tiles it and those before it have
  std::vector<Softmax> partials_;
};

}  // namespace sluice::kernels::cpu
