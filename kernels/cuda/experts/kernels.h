// The kernels on either side of the two grouped products, as the host sees them. A pair is a row
// and one of its experts, and its place is its row in those products.
#pragma once

#include "kernels/cuda/linear/kernels.h"

namespace sluice::kernels::cuda {

// The pairs in order of expert, but for those whose expert is absent.
struct SortedPairs {
  int* count;
  int* sources;      // by place: the pair's row
  ExpertId* owners;  // by place: its expert's slot
  int* places;       // by row * active + rank; negative if the expert is absent
};

// The work of one product; see Groups.
struct BandList {
  Band* bands;
  int entries;
  int tile_rows;
};

// One block sorts the pairs and lists the tiles, with a thread for each expert.
struct GroupParams {
  Assignments assignments;
  const ExpertId* slots;  // as Experts::slots, or null
  const int* rows;
  SortedPairs pairs;
  BandList up;
  BandList down;
};

inline constexpr int kGroupThreads = kMaxExperts;

auto group_kernel() -> void (*)(GroupParams);

// Adds each row's weighted results to it. The grid is (rows, pieces of a row), and a thread takes
// one quad.
struct CombineParams {
  MatrixRef results;  // f32, by place
  const int* places;
  Assignments assignments;
  const int* rows;
  MatrixRef out;  // f32
};

inline constexpr int kCombineThreads = 128;

auto combine_kernel() -> void (*)(CombineParams);

}  // namespace sluice::kernels::cuda
