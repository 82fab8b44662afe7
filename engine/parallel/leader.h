// Node 0: the scheduler's executor. It admits the other nodes, gives every plan to every rank, and
// stops them all when one is lost.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/parallel/link.h"
#include "engine/parallel/node.h"
#include "engine/parallel/watch.h"
#include "scheduler/executor.h"

namespace sluice::engine::parallel {

// Ranks, links and the ticker call in from their own threads. One lock covers it all, and nothing
// waits while holding it.
class Leader final : public scheduler::Executor {
 public:
  explicit Leader(NodeSetup setup);
  ~Leader() override;

  // Returns once every rank is ready. Throws Error.
  void start();

  const scheduler::Capacity& capacity() const override { return *capacity_; }
  void submit(scheduler::Plan plan) override;
  scheduler::StepResult collect() override;
  std::uint64_t heartbeat() const override;
  std::vector<scheduler::LayerLoad> expert_loads() const override;
  void on_loss(const LossListener& listener) override;

 private:
  struct Member {
    Link* link = nullptr;  // while its handler runs
    Welcome welcome;       // held back until all have joined
  };

  // These take the lock.
  void attend(Link& link);
  std::optional<int> admit(Link& link);
  void dismiss(int node);
  void receive(int node, Message message);
  void tick();

  // These need it.
  std::optional<std::string> objection_to(const Hello& hello) const;
  void begin_loading();
  void take_capacity(const Loaded& loaded);
  void take_leave(int node);
  void send_to_others(const Message& message);
  void broadcast(const Message& message);
  void stop(const std::string& cause);
  template <class Condition>
  void wait_until(std::unique_lock<std::mutex>& lock, Condition condition);

  const NodeSetup setup_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Watch watch_;
  std::vector<Member> members_;        // by node; the first has no link
  std::string address_ = "127.0.0.1";  // of this host, as the others reach it
  std::optional<scheduler::Capacity> capacity_;
  std::deque<scheduler::StepResult> results_;
  std::uint64_t collected_ = 0;
  std::vector<scheduler::LayerLoad> remote_loads_;
  std::optional<std::string> stopped_;  // why; empty for a clean shutdown
  LossListener on_loss_;

  std::optional<Node> node_;  // once all have joined
  std::unique_ptr<Listener> listener_;
  std::jthread ticker_;
};

}  // namespace sluice::engine::parallel
