#pragma once

#include <cstddef>
#include <vector>

#include "engine/models/decoder.h"
#include "kernels/device.h"
#include "scheduler/executor.h"

namespace sluice::engine {

// Deals a model's layers into cache groups of equal size, each of one kind, so that any block of
// the pool can serve any group. A block holds its group's layers side by side, which keeps the
// memory that is touched in step with the blocks that are used. Every stage has the same groups,
// and its blocks hold only its own layers.
struct CacheLayout {
  struct Place {
    int group;
    std::size_t offset;  // in a block
  };

  CacheLayout(const Decoder& model, const kernels::Device& device);

  std::vector<scheduler::CacheGroup> groups;
  std::vector<Place> layers;
  std::size_t block_bytes = 0;
};

}  // namespace sluice::engine
