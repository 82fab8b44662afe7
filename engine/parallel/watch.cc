#include "engine/parallel/watch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace sluice::engine::parallel {
namespace {

// When a process dies, its peers' collectives may fail before its own link closes. Their errors
// wait this long, so that the verdict names the cause and not a symptom.
constexpr std::chrono::milliseconds kSettle{500};

double seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

std::string name_of(const std::vector<int>& ranks) {
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "));
}

}  // namespace

std::string name_of_node(const Layout& layout, int node) {
  std::vector<int> ranks(layout.ranks_per_node());
  std::iota(ranks.begin(), ranks.end(), node * layout.ranks_per_node());
  return fmt::format("{} (node {})", name_of(ranks), node);
}

std::string closed_connection(const Layout& layout, int node) {
  return fmt::format("lost {}: the connection closed", name_of_node(layout, node));
}

std::string fell_silent(const Layout& layout, int node, std::chrono::milliseconds timeout) {
  return fmt::format("lost {}: no heartbeat for {:g} s (--heartbeat-timeout)",
                     name_of_node(layout, node), seconds(timeout));
}

Watch::Watch(const Layout& layout, const ClusterOptions& options, Clock::time_point now)
    : layout_(layout),
      heartbeat_timeout_(options.heartbeat_timeout),
      startup_timeout_(options.startup_timeout),
      started_(now),
      ranks_(layout.ranks()),
      heard_(layout.nodes, now) {}

void Watch::set_node_phase(int node, Phase phase) {
  const int count = layout_.ranks_per_node();
  for (int index = 0; index < count; ++index) set_phase((node * count) + index, phase);
}

Watch::Phase Watch::phase() const { return std::ranges::min(ranks_, {}, &RankState::phase).phase; }

void Watch::record(const Progress& progress, Clock::time_point now) {
  Progress& known = ranks_.at(progress.rank).progress;
  if (progress.heartbeat > known.heartbeat || progress.plans > known.plans) last_progress_ = now;
  // A rank's own report may overtake its node's.
  known.heartbeat = std::max(known.heartbeat, progress.heartbeat);
  known.plans = std::max(known.plans, progress.plans);
}

void Watch::record(Failure failure, Clock::time_point now) {
  if (failures_.empty()) first_failure_ = now;
  failures_.push_back(std::move(failure));
}

void Watch::plan_submitted(Clock::time_point now) {
  if (submitted_++ == plans_finished()) last_progress_ = now;
}

std::uint64_t Watch::plans_finished() const {
  std::uint64_t least = submitted_;
  for (const RankState& rank : ranks_) least = std::min(least, rank.progress.plans);
  return least;
}

std::uint64_t Watch::heartbeat() const {
  std::uint64_t sum = 0;
  for (const RankState& rank : ranks_) sum += rank.progress.heartbeat;
  return sum;
}

std::optional<std::string> Watch::verdict(Clock::time_point now) const {
  if (std::optional<std::string> cause = silence(now)) return cause;
  if (!failures_.empty()) return failures(now);
  return phase() == Phase::kReady ? stall() : slow_start(now);
}

std::optional<std::string> Watch::silence(Clock::time_point now) const {
  if (phase() == Phase::kAbsent) return std::nullopt;  // pulses begin with the welcome
  for (int node = 1; node < layout_.nodes; ++node) {
    if (now - heard_[node] > heartbeat_timeout_)
      return fell_silent(layout_, node, heartbeat_timeout_);
  }
  return std::nullopt;
}

// Each different error once, with the ranks that had it. One that all had is nobody's in
// particular.
std::optional<std::string> Watch::failures(Clock::time_point now) const {
  if (now - first_failure_ < kSettle) return std::nullopt;
  std::vector<std::string> parts;
  for (std::vector<Failure> rest = failures_; !rest.empty();) {
    std::string cause = rest.front().cause;
    std::vector<int> ranks;
    for (const Failure& failure : rest) {
      if (failure.cause == cause) ranks.push_back(failure.rank);
    }
    if (ranks.size() == ranks_.size()) return cause;
    std::erase_if(rest, [&](const Failure& failure) { return failure.cause == cause; });
    std::ranges::sort(ranks);
    parts.push_back(fmt::format("{}: {}", name_of(ranks), cause));
  }
  return fmt::to_string(fmt::join(parts, "; "));
}

std::optional<std::string> Watch::slow_start(Clock::time_point now) const {
  if (now - started_ <= startup_timeout_) return std::nullopt;
  constexpr std::array kNextStep = {"join", "load the model", "allocate the cache"};
  const Phase behind = phase();
  std::vector<int> late;
  for (int rank = 0; rank < layout_.ranks(); ++rank) {
    if (ranks_[rank].phase == behind) late.push_back(rank);
  }
  return fmt::format("{} did not {} within {:g} s (--startup-timeout)", name_of(late),
                     kNextStep.at(static_cast<int>(behind)), seconds(startup_timeout_));
}

std::optional<std::string> Watch::stall() const {
  const std::uint64_t finished = plans_finished();
  if (submitted_ == finished) return std::nullopt;
  // The first plan may wait for the driver to compile its kernels.
  const bool is_first = finished == 0;
  const std::chrono::milliseconds timeout = is_first ? startup_timeout_ : heartbeat_timeout_;
  // Only time that every node has accounted for counts, so that a silent one is named as such.
  if (std::ranges::min(heard_) - last_progress_ <= timeout) return std::nullopt;

  // Later stages only wait for the first that has not finished the oldest plan.
  std::vector<int> stuck;
  for (int rank = 0; rank < layout_.ranks(); ++rank) {
    if (!stuck.empty() && layout_.stage_of(rank) > layout_.stage_of(stuck.front())) break;
    if (ranks_[rank].progress.plans == finished) stuck.push_back(rank);
  }
  return fmt::format("{} stalled: no layer completed for {:g} s (--{}-timeout)", name_of(stuck),
                     seconds(timeout), is_first ? "startup" : "heartbeat");
}

}  // namespace sluice::engine::parallel
