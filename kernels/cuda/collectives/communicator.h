#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "kernels/collectives.h"
#include "kernels/cuda/collectives/alarm.h"

namespace sluice::kernels::cuda {

// Such as "NCCL 2.28.3". Loads the library, and throws Error if it cannot.
std::string nccl_version();

struct Transfer {
  enum class Kind : std::uint8_t {
    kAllReduce,  // sums the floats of `data` in place, in an order that depends on their number
    kAllGather,  // `data` has a piece for each rank, and this rank's is filled in
    kAllToAll,   // piece i of `data` goes to rank i, whose own piece lands in piece i of `inbox`
    kSend,       // to the next rank
    kReceive,    // from the one before
  };

  Kind kind;
  std::byte* data;
  std::size_t bytes;  // of one piece
  std::byte* inbox = nullptr;
};

// One of NCCL's groups of ranks, on the calling thread's GPU. Once the alarm is raised, by anyone,
// work that waits for other ranks gives up and leaves garbage, and the stream reports no error.
class Communicator {
 public:
  // Waits for the others that give the same `name`.
  Communicator(const std::string& name, int rank, int ranks, Rendezvous& rendezvous,
               std::shared_ptr<Alarm> alarm);
  // Raises the alarm. Graphs that hold its transfers must be gone.
  ~Communicator();

  // Throws Error if it cannot, or if the alarm has been raised.
  void enqueue(const Transfer& transfer, cudaStream_t stream) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::future<void> closed_;
  std::thread watcher_;
};

}  // namespace sluice::kernels::cuda
