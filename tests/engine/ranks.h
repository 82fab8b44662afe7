#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "engine/load.h"

namespace sluice::test {

// Every rank of a layout, on the CPU, run in lockstep.
class Ranks final : public scheduler::Executor, kernels::Rendezvous {
 public:
  explicit Ranks(const engine::EngineOptions& options)
      : layout_(options.layout), ranks_(layout_.ranks()) {
    on_each([&](int index, Rank& rank) {
      engine::OpenedDevice opened = engine::open_device(engine::DeviceChoice::kCpu, 1);
      rank.device = std::move(opened.device);
      rank.collectives = opened.connect(
          {layout_.shard_of(index), layout_.tensor, layout_.stage_of(index), layout_.pipeline},
          *this);
      rank.loaded.emplace(options, index, rank.device, rank.collectives.get());
    });
    capacity_ = ranks_[0].loaded->capacity();
    for (const Rank& rank : ranks_) {
      capacity_ = engine::least(capacity_, rank.loaded->capacity());
      weight_bytes.push_back(rank.loaded->weight_bytes());
    }
    capacity_.pipelined = layout_.pipeline > 1;
    for (Rank& rank : ranks_) rank.executor = std::move(*rank.loaded).start(capacity_);
  }

  const scheduler::Capacity& capacity() const override { return capacity_; }
  void submit(scheduler::Plan plan) override {
    for (Rank& rank : ranks_) rank.executor->submit(plan);
  }
  scheduler::StepResult collect() override {
    on_each([](int /*index*/, Rank& rank) { rank.result = rank.executor->collect(); });
    return ranks_[layout_.reporting_rank()].result;
  }
  std::uint64_t heartbeat() const override { return 0; }
  std::vector<scheduler::LayerLoad> expert_loads() const override {
    return ranks_[layout_.reporting_rank()].executor->expert_loads();
  }

  std::vector<std::int64_t> weight_bytes;

 private:
  struct Rank {
    std::shared_ptr<kernels::Device> device;
    std::unique_ptr<kernels::Collectives> collectives;
    std::optional<engine::LoadedRank> loaded;
    std::unique_ptr<scheduler::Executor> executor;
    scheduler::StepResult result;
  };

  template <class Work>
  void on_each(const Work& work) {
    std::vector<std::future<void>> done;
    done.reserve(ranks_.size());
    for (int index = 0; index < layout_.ranks(); ++index) {
      done.push_back(std::async(std::launch::async, work, index, std::ref(ranks_[index])));
    }
    for (std::future<void>& each : done) each.get();
  }

  void set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    store_[key] = value;
    stored_.notify_all();
  }
  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    stored_.wait(lock, [&] { return store_.contains(key); });
    return store_[key];
  }

  std::mutex mutex_;
  std::condition_variable stored_;
  std::map<std::string, std::string> store_;
  engine::Layout layout_;
  std::vector<Rank> ranks_;
  scheduler::Capacity capacity_;
};

}  // namespace sluice::test
