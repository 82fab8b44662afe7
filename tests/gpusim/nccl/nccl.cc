// A stand-in NCCL for ranks that are threads of one process, each with a device of its own. This
// file checks arguments and queues work.
#include <cuda_runtime_api.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "tests/gpusim/api/library.h"
#include "tests/gpusim/nccl/exchange.h"

using namespace sim;
using nccl::Comm;
using nccl::Reduction;
using nccl::Result;
using nccl::Type;
using nccl::UniqueId;

namespace {

using Kind = Operation::Kind;

struct Refusal {
  Result result;
  std::string reason;
};

struct Id {
  pid_t process;
  std::size_t world;
};

struct State {
  std::deque<World> worlds;
  std::deque<Rank> ranks;
};

// Operations that are queued as one.
struct Group {
  int depth = 0;
  Rank* rank = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
  Result result = Result::kSuccess;
};

thread_local Group group;
thread_local std::string last_error;

// Never destroyed, since a program's threads may outlive it.
State& state() {
  static auto* const all = new State;
  return *all;
}

void require(bool condition, Result result, const char* reason) {
  if (!condition) throw Refusal{result, reason};
}

void require(cudaError_t status) {
  if (status != cudaSuccess) throw Refusal{Result::kUnhandledCudaError, cudaGetErrorString(status)};
}

Result call(const char* name, sluice::FunctionRef<void()> body) {
  library::count(name);
  try {
    library::locked(body);
    return Result::kSuccess;
  } catch (const Refusal& refusal) {
    last_error = refusal.reason;
    if (refusal.result != Result::kUnhandledCudaError) {
      fmt::print(stderr, "gpusim: {}: {}\n", name, refusal.reason);
    }
    if (group.depth > 0) group.result = refusal.result;
    return refusal.result;
  }
}

int current_device() {
  int device = 0;
  require(cudaGetDevice(&device));
  return device;
}

Rank& rank_of(Comm* comm) {
  const auto found = std::ranges::find_if(
      state().ranks, [&](Rank& rank) { return static_cast<void*>(&rank) == comm; });
  require(found != state().ranks.end() && !found->aborted, Result::kInvalidArgument,
          "an aborted or unknown communicator");
  return *found;
}

void check_memory(const Rank& rank, const Operation& op) {
  const std::size_t output_bytes = op.output_bytes(rank.world->ranks.size());
  require((op.kind == Kind::kRecv || library::is_accessible(op.from, op.bytes())) &&
              (op.kind == Kind::kSend || library::is_accessible(op.to, output_bytes)),
          Result::kInvalidArgument, "a buffer is not within one allocation of the device");
  if (!op.is_collective()) return;
  const auto from = reinterpret_cast<std::uintptr_t>(op.from);
  const auto to = reinterpret_cast<std::uintptr_t>(op.to);
  const bool in_place = from == to + (op.kind == Kind::kAllGather ? rank.index * op.bytes() : 0);
  require(in_place || from + op.bytes() <= to || to + output_bytes <= from,
          Result::kInvalidArgument, "the buffers overlap, and not as in place");
}

void queue_group() {
  Group all = std::exchange(group, {});
  require(all.result == Result::kSuccess, all.result, "a call in the group failed");
  if (all.operations.empty()) return;
  cudaStreamCaptureStatus status{};
  require(cudaStreamIsCapturing(all.stream, &status));
  std::shared_ptr<int> token;
  if (status != cudaStreamCaptureStatusNone) {
    token = all.rank->graph_token;
    for (Operation& op : all.operations) op.capture = ++all.rank->captures[{op.kind, op.peer}];
  }
  require(library::enqueue(all.stream, [all, token] { exchange(*all.rank, all.operations); }));
}

void add(const Operation& op, Comm* comm, cudaStream_t stream) {
  Rank& rank = rank_of(comm);
  require(rank.device == current_device(), Result::kInvalidUsage,
          "a thread that drives another device's communicator is not simulated");
  require(op.type == Type::kFloat32 || (op.type == Type::kUint8 && op.kind != Kind::kAllReduce),
          Result::kInvalidArgument, "this type is not simulated");
  require(op.peer >= 0 && op.peer < std::ssize(rank.world->ranks), Result::kInvalidArgument,
          "no such peer");
  if (op.count == 0) return;
  check_memory(rank, op);
  require(group.operations.empty() || (group.rank == &rank && group.stream == stream &&
                                       !op.is_collective() && !group.operations[0].is_collective()),
          Result::kInvalidUsage,
          "only groups of sends and receives, on one communicator and stream, are simulated");
  group.rank = &rank;
  group.stream = stream;
  group.operations.push_back(op);
  if (group.depth == 0) queue_group();
}

Rank& join(const UniqueId& unique, int size, int index) {
  Id id{};
  std::memcpy(&id, unique.bytes.data(), sizeof id);
  require(id.process == getpid() && id.world < state().worlds.size(), Result::kInvalidArgument,
          "the id was not made by this process, and ranks in several are not simulated");
  require(index >= 0 && index < size, Result::kInvalidArgument, "the rank is out of range");
  World& world = state().worlds[id.world];
  if (world.ranks.empty()) world.ranks.resize(size);
  require(std::ssize(world.ranks) == size && world.ranks[index] == nullptr, Result::kInvalidUsage,
          "the ranks disagree on their number, or two have the same");

  Rank& rank = state().ranks.emplace_back(Rank{&world, index, current_device()});
  world.ranks[index] = &rank;
  library::notify();
  require(library::wait_until([&] { return std::ranges::count(world.ranks, nullptr) == 0; }),
          Result::kInvalidUsage, "some ranks never joined");
  for (const Rank* each : world.ranks) {
    require(std::ranges::count(world.ranks, each->device, &Rank::device) == 1,
            Result::kInvalidUsage, "two ranks have the same device");
  }
  return rank;
}

}  // namespace

extern "C" {

Result ncclGetVersion(int* version) {
  return call(__func__, [&] { *version = 22800; });
}

const char* ncclGetErrorString(Result result) {
  switch (result) {
    case Result::kSuccess: return "no error";
    case Result::kUnhandledCudaError: return "a CUDA call failed";
    case Result::kInvalidArgument: return "invalid argument";
    case Result::kInvalidUsage: return "invalid usage";
    case Result::kRemoteError: return "a remote rank is gone";
  }
  return "unknown result";
}

const char* ncclGetLastError(Comm* /*comm*/) { return last_error.c_str(); }

Result ncclGetUniqueId(UniqueId* unique) {
  return call(__func__, [&] {
    const Id id{getpid(), state().worlds.size()};
    state().worlds.emplace_back();
    *unique = {};
    std::memcpy(unique->bytes.data(), &id, sizeof id);
  });
}

Result ncclCommInitRank(Comm** comm, int ranks, UniqueId id, int rank) {
  return call(__func__, [&] { *comm = reinterpret_cast<Comm*>(&join(id, ranks, rank)); });
}

Result ncclCommGetAsyncError(Comm* comm, Result* error) {
  return call(__func__, [&] {
    *error = rank_of(comm).world->lost_a_rank ? Result::kRemoteError : Result::kSuccess;
  });
}

// It ends waits at once, but returns only when no graph holds the communicator.
Result ncclCommAbort(Comm* comm) {
  return call(__func__, [&] {
    Rank& rank = rank_of(comm);
    rank.aborted = true;
    library::notify();
    require(library::wait_until([&] {
              return rank.graph_token.use_count() == 1 || library::has_faulted(rank.device);
            }),
            Result::kInvalidUsage, "a graph still holds the communicator");
  });
}

Result ncclAllReduce(const void* from, void* to, std::size_t count, Type type, Reduction reduction,
                     Comm* comm, cudaStream_t stream) {
  return call(__func__, [&] {
    require(reduction == Reduction::kSum, Result::kInvalidArgument, "only sums are simulated");
    add({Kind::kAllReduce, from, to, count, type}, comm, stream);
  });
}

Result ncclAllGather(const void* from, void* to, std::size_t count, Type type, Comm* comm,
                     cudaStream_t stream) {
  return call(__func__, [&] { add({Kind::kAllGather, from, to, count, type}, comm, stream); });
}

Result ncclSend(const void* from, std::size_t count, Type type, int peer, Comm* comm,
                cudaStream_t stream) {
  return call(__func__,
              [&] { add({Kind::kSend, from, nullptr, count, type, peer}, comm, stream); });
}

Result ncclRecv(void* to, std::size_t count, Type type, int peer, Comm* comm, cudaStream_t stream) {
  return call(__func__, [&] { add({Kind::kRecv, nullptr, to, count, type, peer}, comm, stream); });
}

Result ncclGroupStart() {
  return call(__func__, [] { ++group.depth; });
}

Result ncclGroupEnd() {
  return call(__func__, [] {
    require(group.depth > 0, Result::kInvalidUsage, "no group was started");
    if (--group.depth == 0) queue_group();
  });
}

}  // extern "C"
