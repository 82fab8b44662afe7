#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "base/error.h"
#include "engine/parallel/messages.h"
#include "kernels/collectives.h"

namespace sluice::engine::parallel {

// One node's copy of the rendezvous store. What a rank sets goes to the leader, which hands it to
// every node, this one included.
class Store final : public kernels::Rendezvous {
 public:
  explicit Store(std::function<void(Message)> to_leader) : to_leader_(std::move(to_leader)) {}

  void set(const std::string& key, const std::string& value) override {
    to_leader_(Entry{key, value});
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || entries_.contains(key); });
    if (closed_) throw Error("the other ranks have stopped");
    return entries_.at(key);
  }

  void add(const Entry& entry) {
    const std::scoped_lock lock(mutex_);
    entries_.emplace(entry.key, entry.value);
    changed_.notify_all();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::function<void(Message)> to_leader_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> entries_;
  bool closed_ = false;
};

}  // namespace sluice::engine::parallel
