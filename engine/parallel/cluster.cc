#include "engine/parallel/cluster.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/parallel/follower.h"
#include "engine/parallel/handshake.h"
#include "engine/parallel/leader.h"

namespace sluice::engine::parallel {
namespace {

// A share of the model, on a device of its own.
class ModelRank final : public Rank {
 public:
  ModelRank(EngineOptions options, int rank, std::chrono::milliseconds connect_timeout)
      : options_(std::move(options)), rank_(rank), connect_timeout_(connect_timeout) {}

  scheduler::Capacity load(kernels::Rendezvous& rendezvous, const std::string& address) override {
    const Layout& layout = options_.layout;
    const int local = rank_ % layout.ranks_per_node();
    const int threads =
        options_.threads.value_or(std::max(usable_cores() / layout.ranks_per_node(), 1));
    OpenedDevice opened = open_device(options_.device, threads, !options_.enforce_eager, local);
    device_ = std::move(opened.device);
    adopt(opened.connect({.shard = layout.shard_of(rank_),
                          .shards = layout.tensor,
                          .stage = layout.stage_of(rank_),
                          .stages = layout.pipeline,
                          .address = address,
                          .connect_timeout = connect_timeout_},
                         rendezvous));

    loaded_.emplace(options_, rank_, device_, collectives_.get());
    if (local == 0) {
      log::info("ranks exchange activations through {}", collectives_->description());
      if (opened.why_no_gpu) log::info("running on the CPU, because {}", *opened.why_no_gpu);
    }
    return loaded_->capacity();
  }

  scheduler::Executor& start(const scheduler::Capacity& capacity) override {
    executor_ = std::move(*loaded_).start(capacity);
    return *executor_;
  }

  void abort() noexcept override {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    if (collectives_) collectives_->abort();
  }

 private:
  void adopt(std::unique_ptr<kernels::Collectives> collectives) {
    const std::scoped_lock lock(mutex_);
    collectives_ = std::move(collectives);
    if (!aborted_) return;
    collectives_->abort();
    throw Error("the other ranks have stopped");
  }

  const EngineOptions options_;
  const int rank_;
  const std::chrono::milliseconds connect_timeout_;

  std::mutex mutex_;  // between abort() and adopt()
  bool aborted_ = false;
  // Each needs those above it.
  std::shared_ptr<kernels::Device> device_;
  std::unique_ptr<kernels::Collectives> collectives_;
  std::optional<LoadedRank> loaded_;
  std::unique_ptr<scheduler::Executor> executor_;
};

void check_gpus(const EngineOptions& engine) {
  const Layout& layout = engine.layout;
  const int gpus = usable_gpus(engine.device);
  if (gpus == 0 || gpus >= layout.ranks_per_node()) return;
  int nodes = ceil_div(layout.ranks(), gpus);
  while (layout.ranks() % nodes != 0) ++nodes;
  throw Error(
      "{} needs {} GPUs on this node, which has {}; keep -tp times -pp to {}, or use --nnodes {}",
      layout.flags(), layout.ranks_per_node(), gpus, gpus * layout.nodes, nodes);
}

NodeSetup set_up(const EngineOptions& engine, const ClusterOptions& cluster) {
  check_gpus(engine);
  return {.layout = engine.layout,
          .cluster = cluster,
          .identity = engine.layout.nodes > 1 ? identify(engine) : Identity{},
          .make_rank = [engine, timeout = cluster.startup_timeout](int rank) {
            return std::make_unique<ModelRank>(engine, rank, timeout);
          }};
}

}  // namespace

std::unique_ptr<scheduler::Executor> lead(const EngineOptions& engine,
                                          const ClusterOptions& cluster) {
  if (engine.layout.ranks() == 1) return load(engine);
  auto leader = std::make_unique<Leader>(set_up(engine, cluster));
  leader->start();
  return leader;
}

void follow(const EngineOptions& engine, const ClusterOptions& cluster,
            const std::function<bool()>& wants_to_leave) {
  run_follower(set_up(engine, cluster), wants_to_leave);
}

}  // namespace sluice::engine::parallel
