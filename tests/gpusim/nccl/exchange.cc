#include "tests/gpusim/nccl/exchange.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/gpusim/api/library.h"
#include "tests/gpusim/options.h"

namespace sim {
namespace {

using Kind = Operation::Kind;

// The rank whose operations each device is waiting in, of whichever communicator.
std::array<const Rank*, kMaxDevices> waiting{};

std::string describe(const Rank& rank, const Operation& op) {
  return fmt::format("rank {} on device {} is in {} of {} {}{}{}", rank.index, rank.device,
                     op.name(), op.count, op.type == nccl::Type::kFloat32 ? "floats" : "bytes",
                     op.is_collective() ? "" : fmt::format(" with rank {}", op.peer),
                     op.capture == 0 ? "" : fmt::format(", from capture {}", op.capture));
}

template <class Predicate>
Operation* find_pending(Rank& rank, const Predicate& wanted) {
  const auto found = std::ranges::find_if(
      rank.reached, [&](const Operation& op) { return !op.done && wanted(op); });
  return found == rank.reached.end() || rank.aborted ? nullptr : &*found;
}

// The side of `peer` in an operation of `rank`, if it has got there.
Operation* counterpart(const Rank& rank, const Operation& op, Rank& peer) {
  return find_pending(peer, [&](const Operation& other) {
    if (op.is_collective() || other.is_collective()) {
      return op.is_collective() == other.is_collective();
    }
    return other.kind != op.kind && other.peer == rank.index;
  });
}

std::vector<Rank*> peers_of(const Rank& rank, const Operation& op) {
  return op.is_collective() ? rank.world->ranks : std::vector{rank.world->ranks[op.peer]};
}

bool agree(const Operation& a, const Operation& b) {
  return (a.kind == b.kind || !a.is_collective()) && a.count == b.count && a.type == b.type &&
         a.capture == b.capture;
}

// As in a ring, the message is cut into a chunk for each rank, and each chunk's sum starts at
// another rank. So an element's bits depend on the size of the message.
void all_reduce(const std::vector<Operation*>& sides) {
  const std::size_t ranks = sides.size();
  const std::size_t count = sides[0]->count;
  const std::size_t chunk = (count + ranks - 1) / ranks;
  std::vector<float> sums(count);
  for (std::size_t first = 0; first < count; first += chunk) {
    const std::size_t end = std::min(count, first + chunk);
    for (std::size_t turn = 1; turn <= ranks; ++turn) {
      const Operation& side = *sides[(first / chunk + turn) % ranks];
      const auto* terms = reinterpret_cast<float*>(library::resolve(side.from, side.bytes()));
      for (std::size_t i = first; i < end; ++i) sums[i] = turn == 1 ? terms[i] : sums[i] + terms[i];
    }
  }
  for (const Operation* side : sides) {
    std::memcpy(library::resolve(side->to, side->bytes()), sums.data(), side->bytes());
  }
}

void copy(const Operation& source, const Operation& target, std::size_t piece = 0) {
  const std::size_t bytes = source.bytes();
  std::memmove(library::resolve(static_cast<std::byte*>(target.to) + piece * bytes, bytes),
               library::resolve(source.from, bytes), bytes);
}

void all_gather(const std::vector<Operation*>& sides) {
  for (const Operation* target : sides) {
    for (std::size_t rank = 0; rank < sides.size(); ++rank) copy(*sides[rank], *target, rank);
  }
}

// The last rank to arrive does the work for all.
void try_to_complete(Rank& rank, Operation& op) {
  std::vector<Operation*> sides;
  for (Rank* peer : peers_of(rank, op)) {
    Operation* side = sides.emplace_back(counterpart(rank, op, *peer));
    if (side == nullptr || agree(op, *side)) continue;
    rank.world->misuse = fmt::format("mismatched collectives: {}, but {}", describe(rank, op),
                                     describe(*peer, *side));
    return;
  }
  if (std::ranges::count(sides, nullptr) > 0) return;
  switch (op.kind) {
    case Kind::kAllReduce: all_reduce(sides); break;
    case Kind::kAllGather: all_gather(sides); break;
    case Kind::kSend: copy(op, *sides[0]); break;
    case Kind::kRecv: copy(*sides[0], op); break;
  }
  op.done = true;
  for (Operation* side : sides) side->done = true;
}

// Looks for devices that each wait for the next, the last for the first.
class Circle {
 public:
  // If `rank` has just closed one, all their communicators are misused.
  static void report(const Rank& rank) {
    Circle circle;
    if (!circle.leads(rank, rank.device)) return;
    for (World* world : circle.worlds_) world->misuse = "misordered collectives: " + circle.story_;
  }

 private:
  bool leads(const Rank& rank, int goal) {
    if (rank.aborted || std::exchange(seen_[rank.device], true)) return false;
    for (const Operation& op : rank.reached) {
      for (Rank* peer : peers_of(rank, op)) {
        if (op.done || counterpart(rank, op, *peer) != nullptr) continue;
        const Rank* next = waiting[peer->device];
        if (peer->device != goal && (next == nullptr || !leads(*next, goal))) continue;
        story_ = describe(rank, op) + (story_.empty() ? "" : ", while ") + story_;
        worlds_.push_back(rank.world);
        return true;
      }
    }
    return false;
  }

  std::array<bool, kMaxDevices> seen_{};
  std::vector<World*> worlds_;
  std::string story_;
};

// Shows operations to the other ranks, for as long as it lives.
class Arrival {
 public:
  Arrival(Rank& rank, const std::vector<Operation>& operations) : rank_(rank) {
    rank.reached = operations;
    waiting[rank.device] = &rank;
  }
  ~Arrival() {
    rank_.reached.clear();
    waiting[rank_.device] = nullptr;
  }

 private:
  Rank& rank_;
};

// Returns whether they were done, and not aborted.
bool take_part(Rank& rank, const std::vector<Operation>& operations) {
  const std::string& misuse = rank.world->misuse;
  const Arrival arrival(rank, operations);
  for (Operation& op : rank.reached) {
    if (!op.done && misuse.empty()) try_to_complete(rank, op);
  }
  if (misuse.empty()) Circle::report(rank);
  library::notify();

  const auto is_done = [&] { return std::ranges::all_of(rank.reached, &Operation::done); };
  if (!library::wait_until([&] { return is_done() || rank.aborted || !misuse.empty(); })) {
    const Operation& op = *std::ranges::find(rank.reached, false, &Operation::done);
    library::fault(fmt::format("abandoned collective: {}, and nothing runs", describe(rank, op)));
  }
  if (!is_done() && !misuse.empty()) library::fault(misuse);
  return is_done();
}

}  // namespace

const char* Operation::name() const {
  constexpr std::array kNames{"ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"};
  return kNames[static_cast<std::size_t>(kind)];
}

void exchange(Rank& rank, const std::vector<Operation>& operations) {
  const std::string where = describe(rank, operations.front());
  if (library::injects("rank-lost")) {
    rank.world->lost_a_rank = true;
    library::fault("injected loss: " + where);
  }
  if (library::injects("rank-stall") && !library::wait_until([&] { return rank.aborted; })) {
    library::fault("injected stall, and no abort: " + where);
  }
  if (!rank.aborted && take_part(rank, operations)) return;

  // NCCL's kernels leave quietly when they are aborted.
  for (const Operation& op : operations) {
    if (op.kind != Kind::kSend) library::poison(op.to, op.output_bytes(rank.world->ranks.size()));
  }
}

}  // namespace sim
