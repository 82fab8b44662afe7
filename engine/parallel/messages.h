// What the leader and the ranks say to each other, in one process or across hosts.
// proto/sluice/cluster/v1/cluster.proto gives the order of a conversation, and its form on the
// wire.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "scheduler/executor.h"

namespace sluice::engine::parallel {

// What all nodes must have in common, by a name that an error can show.
using Identity = std::map<std::string, std::string>;

struct Challenge {
  std::string nonce;
};

struct Hello {
  int node = 0;
  std::string nonce;
  std::string proof;
  Identity identity;
  std::string your_address;
};

// All nodes have joined, and loading begins.
struct Welcome {
  std::string proof;
  std::string your_address;
  std::chrono::milliseconds heartbeat_timeout{};
};

// Of the rendezvous store.
struct Entry {
  std::string key;
  std::string value;
};

struct Loaded {
  int rank = 0;
  scheduler::Capacity capacity;  // the most that it could hold
};

struct Start {
  scheduler::Capacity capacity;  // what every rank can
};

struct Ready {
  int rank = 0;
};

struct Progress {
  int rank = 0;
  std::uint64_t heartbeat = 0;
  std::uint64_t plans = 0;  // finished
};

// Goes both ways at a steady rate, and the leader's is empty. A rank also sends one after each
// plan.
struct Pulse {
  std::vector<Progress> ranks;
  std::vector<scheduler::LayerLoad> expert_loads;  // from the node of the reporting rank
};

struct Failure {
  int rank = 0;
  std::string cause;
};

// A node has been told to shut down, and asks the leader to finish its requests first.
struct Leave {};

struct Stop {
  std::string cause;  // empty for a clean shutdown
};

using Message = std::variant<Challenge, Hello, Welcome, Entry, Loaded, Start, Ready,
                             scheduler::Plan, scheduler::StepResult, Pulse, Failure, Leave, Stop>;

}  // namespace sluice::engine::parallel
