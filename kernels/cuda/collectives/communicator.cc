#include "kernels/cuda/collectives/communicator.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "kernels/cuda/collectives/nccl_abi.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {
namespace {

using namespace nccl;

constexpr std::chrono::milliseconds kPollInterval{100};
constexpr std::chrono::seconds kLongestCall{1};
constexpr std::chrono::seconds kLongestAbort{10};

struct Api {
  void* library;
  SLUICE_IMPORT(version, ncclGetVersion);
  SLUICE_IMPORT(result_text, ncclGetErrorString);
  SLUICE_IMPORT(last_error, ncclGetLastError);
  SLUICE_IMPORT(make_id, ncclGetUniqueId);
  SLUICE_IMPORT(join, ncclCommInitRank);
  SLUICE_IMPORT(async_error, ncclCommGetAsyncError);
  SLUICE_IMPORT(abort, ncclCommAbort);
  SLUICE_IMPORT(all_reduce, ncclAllReduce);
  SLUICE_IMPORT(all_gather, ncclAllGather);
  SLUICE_IMPORT(send, ncclSend);
  SLUICE_IMPORT(receive, ncclRecv);
  SLUICE_IMPORT(start_group, ncclGroupStart);
  SLUICE_IMPORT(end_group, ncclGroupEnd);
};

const Api& api() {
  try {
    static const Api loaded{open_library("libnccl.so.2")};
    return loaded;
  } catch (const Error& error) {
    throw Error("several GPUs need NCCL, which cannot be loaded: {}", error.what());
  }
}

std::string describe(Result result, std::string_view action) {
  const std::string_view detail = api().last_error(nullptr);
  return fmt::format("NCCL failed to {}: {}{}{}", action, api().result_text(result),
                     detail.empty() ? "" : ": ", detail.substr(0, detail.find('\n')));
}

void check(Result result, std::string_view action) {
  if (result != Result::kSuccess) throw Error("{}", describe(result, action));
}

// Nothing can interrupt ncclCommInitRank, so no rank calls it until all are about to.
UniqueId meet(const std::string& name, int rank, int ranks, Rendezvous& rendezvous) {
  const auto key = [&](int of) { return fmt::format("nccl/{}/{}", name, of); };
  const std::string version = nccl_version();
  UniqueId id{};
  if (rank == 0) check(api().make_id(&id), "start");
  rendezvous.set(key(rank), std::string(id.bytes.begin(), id.bytes.end()) + version);
  for (int other = 0; other < ranks; ++other) {
    const std::string value = rendezvous.get(key(other));
    const std::string theirs = value.substr(std::min(value.size(), id.bytes.size()));
    if (theirs != version) throw Error("this rank has {}, and another has {}", version, theirs);
    if (other == 0) value.copy(id.bytes.data(), id.bytes.size());
  }
  return id;
}

}  // namespace

struct Communicator::State {
  Result enqueue(const Transfer& transfer, cudaStream_t stream) const {
    const auto [kind, data, bytes, inbox] = transfer;
    using enum Transfer::Kind;
    switch (kind) {
      case kAllReduce:
        return api().all_reduce(data, data, bytes / sizeof(float), Type::kFloat32, Reduction::kSum,
                                comm, stream);
      case kAllGather:
        return api().all_gather(data + rank * bytes, data, bytes, Type::kUint8, comm, stream);
      case kSend: return api().send(data, bytes, Type::kUint8, rank + 1, comm, stream);
      case kReceive: return api().receive(data, bytes, Type::kUint8, rank - 1, comm, stream);
      case kAllToAll: break;
    }
    // If a call in a group fails, so does the group's end.
    api().start_group();
    for (int peer = 0; peer < ranks; ++peer) {
      api().send(data + peer * bytes, bytes, Type::kUint8, peer, comm, stream);
      api().receive(inbox + peer * bytes, bytes, Type::kUint8, peer, comm, stream);
    }
    return api().end_group();
  }

  // NCCL's kernels wait for a lost rank until the host notices and aborts them. That has a thread
  // to itself, since ncclCommAbort returns only when the communicator's graphs have been destroyed.
  void watch() {
    while (!alarm->rings_within(kPollInterval)) {
      const std::unique_lock idle(calling, std::try_to_lock);
      Result error = Result::kSuccess;
      if (idle) api().async_error(comm, &error);
      if (error != Result::kSuccess) alarm->raise(describe(error, "reach another rank"));
    }
    // Later calls will see the alarm. One that is under way and lasts longer than this is
    // connecting to a lost rank, and the abort ends that too.
    if (calling.try_lock_for(kLongestCall)) calling.unlock();
    api().abort(comm);
  }

  int rank;
  int ranks;
  std::shared_ptr<Alarm> alarm;
  Comm* comm = nullptr;
  std::timed_mutex calling;
};

std::string nccl_version() {
  int version = 0;
  check(api().version(&version), "report its version");
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Communicator::Communicator(const std::string& name, int rank, int ranks, Rendezvous& rendezvous,
                           std::shared_ptr<Alarm> alarm)
    : state_(new State{rank, ranks, std::move(alarm)}) {
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "name itself");
  check(api().join(&state_->comm, ranks, meet(name, rank, ranks, rendezvous), rank),
        "connect the ranks");
  std::packaged_task<void()> watch([state = state_, gpu] {
    check_release(cudaSetDevice(gpu));
    state->watch();
  });
  closed_ = watch.get_future();
  watcher_ = std::thread(std::move(watch));
}

// ncclCommDestroy would wait for the other ranks, which may be gone.
Communicator::~Communicator() {
  state_->alarm->raise("the communicator was closed");
  if (closed_.wait_for(kLongestAbort) == std::future_status::ready) {
    watcher_.join();
  } else {
    log::warning("NCCL did not release a communicator");
    watcher_.detach();
  }
}

void Communicator::enqueue(const Transfer& transfer, cudaStream_t stream) const {
  const std::lock_guard lock(state_->calling);
  state_->alarm->check();
  const Result result = state_->enqueue(transfer, stream);
  if (result == Result::kSuccess) return;
  state_->alarm->raise(describe(result, "start a transfer"));
  state_->alarm->check();
}

}  // namespace sluice::kernels::cuda
