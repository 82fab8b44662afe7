// What happens when a stream reaches one of NCCL's operations. All of it needs the runtime's lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/collectives/nccl_abi.h"

namespace sim {

struct Operation {
  enum class Kind : std::uint8_t { kAllReduce, kAllGather, kSend, kRecv };

  bool is_collective() const { return kind == Kind::kAllReduce || kind == Kind::kAllGather; }
  const char* name() const;
  std::size_t bytes() const { return count * (type == nccl::Type::kFloat32 ? 4 : 1); }
  std::size_t output_bytes(std::size_t ranks) const {
    return kind == Kind::kAllGather ? ranks * bytes() : bytes();
  }

  Kind kind;
  const void* from;
  void* to;
  std::size_t count;
  nccl::Type type;
  int peer = 0;
  // Counts from 1 among the rank's captured operations of this kind and peer. 0 if not captured.
  std::uint64_t capture = 0;
  bool done = false;
};

struct Rank;

// A communicator, as all its ranks see it.
struct World {
  std::vector<Rank*> ranks;  // null until they join
  std::string misuse;        // if set, every rank that waits in it faults
  bool lost_a_rank = false;
};

// What an ncclComm_t points to.
struct Rank {
  World* world;
  int index;
  int device;
  bool aborted = false;
  std::vector<Operation> reached;  // what its stream is waiting in
  std::map<std::pair<Operation::Kind, int>, std::uint64_t> captures;
  std::shared_ptr<int> graph_token = std::make_shared<int>();  // each captured operation has a copy
};

// Inside an action: waits until the other ranks have reached their side of all of `operations`, or
// this one is aborted. Faults the device if they never can.
void exchange(Rank& rank, const std::vector<Operation>& operations);

}  // namespace sim
