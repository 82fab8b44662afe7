#include "scheduler/queue.h"

namespace sluice::scheduler {

void Queue::add(Sequence& sequence) {
  if (sequence.tenant() >= std::ssize(backlogs_)) backlogs_.resize(sequence.tenant() + 1);
  const int priority = sequence.priority();
  sequence.rank.turn = turns_.take(sequence.tenant(), priority, front_turn(priority));
  put_back(sequence);
}

void Queue::put_back(Sequence& sequence) {
  Lane& lane = lane_of(sequence);
  lane.places.insert(sequence.rank);
  lane.sequences.insert(&sequence);
  places_.emplace(sequence.rank, &lane);
  tokens_ += sequence.prompt_length();
  backlogs_[sequence.tenant()] += {1, sequence.prompt_length()};
}

void Queue::list_front(std::size_t count, std::vector<Sequence*>& line) {
  for (auto place = places_.begin(); place != places_.end() && count > 0; ++place, --count) {
    const auto& [rank, lane] = *place;
    if (rank == *lane->places.begin()) lane->next = lane->sequences.begin();
    line.emplace_back(*lane->next++)->rank = rank;
  }
}

void Queue::take(Sequence& sequence) {
  Lane& lane = lane_of(sequence);
  lane.places.erase(sequence.rank);
  lane.sequences.erase(&sequence);
  places_.erase(sequence.rank);
  if (lane.places.empty()) lanes_.erase({sequence.tenant(), sequence.priority()});
  tokens_ -= sequence.prompt_length();
  backlogs_[sequence.tenant()] += {-1, -sequence.prompt_length()};
}

void Queue::forget(Sequence& sequence) {
  if (!sequence.is_running()) {
    // Its own place, or the next if another of its lane has used that. Were it always the last, a
    // tenant could cancel those that hold others back and still keep their places.
    const std::set<Rank>& places = lane_of(sequence).places;
    const auto place = places.lower_bound(sequence.rank);
    sequence.rank = place == places.end() ? *places.rbegin() : *place;
    take(sequence);
  }
  turns_.give_back(sequence.tenant(), sequence.rank);
}

Queue::Lane& Queue::lane_of(const Sequence& sequence) {
  return lanes_[{sequence.tenant(), sequence.priority()}];
}

std::optional<std::uint64_t> Queue::front_turn(int priority) const {
  const auto front = places_.lower_bound(Rank{.priority = priority});
  if (front == places_.end() || front->first.priority != priority) return std::nullopt;
  return front->first.turn;
}

}  // namespace sluice::scheduler
