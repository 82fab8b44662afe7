// The ranks of this process, each on a thread of its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/parallel/layout.h"
#include "engine/parallel/messages.h"
#include "engine/parallel/options.h"
#include "engine/parallel/queue.h"
#include "engine/parallel/store.h"

namespace sluice::engine::parallel {

// One rank's work. All of it but abort() happens on that rank's thread, destruction included.
class Rank {
 public:
  virtual ~Rank() = default;

  // `address` is this host's, as other nodes reach it. Returns the most that it could hold.
  virtual scheduler::Capacity load(kernels::Rendezvous& rendezvous, const std::string& address) = 0;
  virtual scheduler::Executor& start(const scheduler::Capacity& capacity) = 0;
  // Ends any wait for other ranks with an exception.
  virtual void abort() noexcept = 0;
};

// What a node needs to take its part.
struct NodeSetup {
  Layout layout;
  ClusterOptions cluster;
  Identity identity;
  std::function<std::unique_ptr<Rank>(int rank)> make_rank;
};

// Safe from any thread. Only the destructor waits for a rank.
class Node {
 public:
  // The ranks begin to load at once. They call `to_leader` with no lock held.
  Node(const NodeSetup& setup, std::string address, std::function<void(Message)> to_leader);
  // Nothing can interrupt a thread that is stuck in a driver, so one that does not end in time
  // takes the process with it, with status 1.
  ~Node();

  // An Entry, Start, Plan or Stop.
  void deliver(const Message& message);

  std::vector<Progress> progress() const;
  std::vector<scheduler::LayerLoad> expert_loads() const;  // if the reporting rank is here

 private:
  struct Seat {
    int number = 0;
    std::unique_ptr<Rank> rank;               // under mutex_; null once it is being destroyed
    scheduler::Executor* executor = nullptr;  // under mutex_
    bool ended = false;                       // under mutex_
    std::atomic<std::uint64_t> plans = 0;
    Queue<Message> orders;
    std::jthread thread;
  };

  void run(Seat& seat);
  void obey(Seat& seat);
  void stop(const std::string& cause);

  const int reporting_rank_;
  const std::chrono::milliseconds heartbeat_timeout_;
  const std::string address_;
  const std::function<void(Message)> to_leader_;
  Store store_;

  mutable std::mutex mutex_;
  std::condition_variable rank_ended_;
  std::string failure_;
  std::deque<Seat> seats_;
};

}  // namespace sluice::engine::parallel
