// The shapes that are checked and timed, in proportion to the device.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/ops.h"

namespace sluice::cli::selftest {

struct Batch {
  int sequences;
  int rows;     // of each
  int context;  // its rows included
};

struct Sizes {
  int random_cases;  // for each kernel and type
  std::vector<kernels::WeightShape> weights;
  int format_cases;  // random ones for each quantized format
  kernels::WeightShape quantized_weight;
  std::vector<int> row_counts;
  kernels::Heads heads;
  std::vector<Batch> batches;
  int vocab_size;
  // A timing runs through this many bytes, so that nothing is still in a cache when its turn comes.
  std::size_t working_set;
  int most_copies;  // of a weight or a cache, that make up the working set
  double seconds;   // that a timing repeats for
};

Sizes small_sizes();
Sizes cpu_sizes();
Sizes gpu_sizes();

}  // namespace sluice::cli::selftest
