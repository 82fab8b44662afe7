// The leader's view of every rank, and its judgement of when one is lost. It has no thread or
// clock.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/parallel/layout.h"
#include "engine/parallel/messages.h"
#include "engine/parallel/options.h"

namespace sluice::engine::parallel {

using Clock = std::chrono::steady_clock;

// "rank 1 (node 1)" or "ranks 2, 3 (node 1)".
std::string name_of_node(const Layout& layout, int node);

// What either end says of the other.
std::string closed_connection(const Layout& layout, int node);
std::string fell_silent(const Layout& layout, int node, std::chrono::milliseconds timeout);

class Watch {
 public:
  enum class Phase : std::uint8_t { kAbsent, kJoined, kLoaded, kReady };

  Watch(const Layout& layout, const ClusterOptions& options, Clock::time_point now);

  // A rank that does not exist is a std::out_of_range.
  void set_phase(int rank, Phase phase) { ranks_.at(rank).phase = phase; }
  void set_node_phase(int node, Phase phase);
  Phase phase() const;  // of the rank that is furthest behind

  void heard_from(int node, Clock::time_point now) { heard_.at(node) = now; }
  void record(const Progress& progress, Clock::time_point now);
  void record(Failure failure, Clock::time_point now);
  void plan_submitted(Clock::time_point now);

  std::uint64_t plans_finished() const;  // by every rank
  std::uint64_t heartbeat() const;       // of all ranks together

  // Why the cluster must stop, if it must. It names the ranks at fault.
  std::optional<std::string> verdict(Clock::time_point now) const;

 private:
  struct RankState {
    Phase phase = Phase::kAbsent;
    Progress progress;
  };

  std::optional<std::string> silence(Clock::time_point now) const;
  std::optional<std::string> failures(Clock::time_point now) const;
  std::optional<std::string> slow_start(Clock::time_point now) const;
  std::optional<std::string> stall() const;

  Layout layout_;
  std::chrono::milliseconds heartbeat_timeout_;
  std::chrono::milliseconds startup_timeout_;
  Clock::time_point started_;

  std::vector<RankState> ranks_;
  std::vector<Clock::time_point> heard_;  // per node
  std::vector<Failure> failures_;         // in order of arrival
  Clock::time_point first_failure_;
  std::uint64_t submitted_ = 0;
  Clock::time_point last_progress_;
};

}  // namespace sluice::engine::parallel
