#include "kernels/cuda/runtime/graph_cache.h"

#include <algorithm>

#include "base/log.h"

namespace sluice::kernels::cuda {
namespace {

using Graph = Handle<cudaGraph_t, cudaGraphDestroy>;

Graph capture(LaunchList& launches, std::size_t first, std::size_t last, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capture a graph");
  try {
    launches.enqueue(first, last, stream);
  } catch (...) {
    // Until the capture ends, this thread could not even free memory.
    check_release(cudaStreamEndCapture(stream, &graph));
    const Graph unfinished(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "capture a graph");
  return Graph(graph);
}

}  // namespace

void GraphCache::launch(LaunchList& launches, std::size_t first, std::size_t last,
                        cudaStream_t stream) {
  if (first == last) return;
  const std::string_view bytes = launches.bytes(first, last);
  const auto found = std::ranges::find(entries_, bytes, &Entry::launches);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    if (entries_.size() == kCapacity) entries_.pop_back();
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, capture(launches, first, last, stream).get(), 0),
          "instantiate a graph");
    entries_.push_front({std::string(bytes), decltype(Entry::graph)(graph)});
    log::debug("captured a CUDA graph of {} launches; {} are kept", last - first, entries_.size());
  }
  check(cudaGraphLaunch(entries_.front().graph.get(), stream), "launch a graph");
}

}  // namespace sluice::kernels::cuda
