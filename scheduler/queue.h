#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "scheduler/fair_share.h"
#include "scheduler/sequence.h"

namespace sluice::scheduler {

// The sequences that wait. Each brings its tenant a place in line, and a tenant fills its places of
// one priority in order of Sequence::due, then of arrival. So how one tenant's requests are ordered
// makes no difference to another's.
class Queue {
 public:
  void add(Sequence& sequence);
  void put_back(Sequence& sequence);  // after a preemption, with the place that it had

  // Appends the first `count`, and gives each the rank of the place that it now fills.
  void list_front(std::size_t count, std::vector<Sequence*>& line);

  // Takes out one of those just listed, which keeps its rank for as long as it runs.
  void take(Sequence& sequence);

  // For every sequence that ends, waiting or not.
  void forget(Sequence& sequence);

  int size() const { return static_cast<int>(places_.size()); }
  std::int64_t tokens() const { return tokens_; }  // in their prompts

  // What each tenant has waiting, up to the last one that has been seen.
  std::span<const Backlog> backlogs() const { return backlogs_; }

 private:
  struct ByDue {
    bool operator()(const Sequence* a, const Sequence* b) const {
      return std::pair(a->due, a->id()) < std::pair(b->due, b->id());
    }
  };

  // What one tenant has waiting at one priority.
  struct Lane {
    std::set<Rank> places;
    std::set<Sequence*, ByDue> sequences;
    std::set<Sequence*, ByDue>::iterator next;  // within list_front()
  };

  Lane& lane_of(const Sequence& sequence);
  std::optional<std::uint64_t> front_turn(int priority) const;

  std::map<std::pair<TenantId, int>, Lane> lanes_;  // none is empty
  std::map<Rank, Lane*> places_;
  Turns turns_;
  std::vector<Backlog> backlogs_;
  std::int64_t tokens_ = 0;
};

}  // namespace sluice::scheduler
