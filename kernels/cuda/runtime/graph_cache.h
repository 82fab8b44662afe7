#pragma once

#include <cstddef>
#include <list>
#include <string>

#include "kernels/cuda/runtime/handles.h"
#include "kernels/cuda/runtime/launch_list.h"

namespace sluice::kernels::cuda {

// CUDA graphs, found by the launches that they hold, and captured when first wanted.
class GraphCache {
 public:
  // Graphs take device memory that no plan can count. A server needs a few for each row bucket.
  static constexpr std::size_t kCapacity = 96;

  // Has the effect of enqueueing the launches from `first` up to `last`.
  void launch(LaunchList& launches, std::size_t first, std::size_t last, cudaStream_t stream);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::string launches;
    Handle<cudaGraphExec_t, cudaGraphExecDestroy> graph;
  };

  std::list<Entry> entries_;  // the latest used comes first, and is nearly always the one wanted
};

}  // namespace sluice::kernels::cuda
