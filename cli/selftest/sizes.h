// The shapes that are checked and timed, in proportion to the device.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace sluice::cli::selftest {

// Of a timed weight's rows. Those that repeat cost less to make, and as much to read.
inline constexpr int kWeightPeriod = 37;

struct Batch {
  int sequences;
  int rows;     // of each
  int context;  // its rows included
};

struct Mixture {
  kernels::ExpertLoad load;
  bool biases = false;
  kernels::Activation activation = kernels::Activation::kSilu;
  std::string_view format;  // that the model is published in, if it is quantized
};

struct Sizes {
  int random_cases;  // for each kernel and type
  std::vector<kernels::WeightShape> weights;
  int format_cases;  // random ones for each quantized format
  kernels::WeightShape quantized_weight;
  std::vector<int> row_counts;
  std::vector<Mixture> mixtures;
  kernels::Heads heads;
  std::vector<Batch> batches;
  int vocab_size;
  // A timing runs through this many bytes, so that nothing is still in a cache when its turn comes.
  std::size_t working_set;
  int most_copies;  // of a weight or a cache, that make up the working set
  double seconds;   // that a timing repeats for

  int copies_of(std::size_t bytes) const;
};

Sizes small_sizes();
Sizes cpu_sizes();
Sizes gpu_sizes();

}  // namespace sluice::cli::selftest
