#include "tests/gpusim/machine/block.h"

#include <atomic>
#include <cstring>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/order.h"

namespace sim {
namespace {

constexpr std::uint32_t kMaxIdleTurns = 1 << 15;

constexpr std::uint32_t low_bits(std::uint64_t count) {
  return count >= 32 ? 0xffffffff : (std::uint32_t{1} << count) - 1;
}

}  // namespace

void Block::prepare(Launch& launch) {
  launch_ = &launch;
  recent_region = nullptr;
  tally.sites.assign(program().sites.size(), {});
  tally.loaded.clear();
  tally.stored.clear();
  if (clocks.now() > 1U << 31) {
    clocks = {};
    shared_races = {};
  }
  shared.resize(kSharedStart + program().static_shared_bytes + launch.dynamic_shared_bytes);
  shared_races.resize(shared.size());

  warps_.resize((launch.block.count() + kLanes - 1) / kLanes);
  const std::size_t lines = program().register_bytes / sizeof(Line);
  const std::size_t local_bytes = std::size_t{program().local_bytes} * kLanes;
  if (registers_.size() < warps_.size() * lines) registers_.resize(warps_.size() * lines);
  local_.resize(warps_.size() * local_bytes);
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    Warp& warp = warps_[i];
    warp.block = this;
    warp.index = static_cast<int>(i);
    warp.registers = reinterpret_cast<std::byte*>(registers_.data() + i * lines);
    warp.local = local_.data() + i * local_bytes;
    std::memset(warp.registers, kPoison, program().register_bytes);
    for (const Preset& preset : program().presets) fill(warp, preset);
  }
}

std::uint64_t Block::value_of(const Preset& preset, int warp, int lane) const {
  switch (preset.kind) {
    case Preset::Kind::kConstant: return preset.value;
    case Preset::Kind::kDynamicShared:
      return kSharedStart + program().static_shared_bytes + preset.value;
    case Preset::Kind::kThreadIndex:
      return launch_->block.coordinate(warp * kLanes + lane, preset.value);
    case Preset::Kind::kBlockSize: return launch_->block.size[preset.value];
    case Preset::Kind::kBlockIndex: return launch_->grid.coordinate(number_, preset.value);
    case Preset::Kind::kGridSize: return launch_->grid.size[preset.value];
    case Preset::Kind::kLane: return lane;
    case Preset::Kind::kLaneMask:
      return ((preset.value & 1) != 0 ? low_bits(lane) : 0) |
             ((preset.value & 2) != 0 ? bit(lane) : 0) |
             ((preset.value & 4) != 0 ? ~low_bits(lane + 1) : 0);
    case Preset::Kind::kDynamicSharedBytes: return launch_->dynamic_shared_bytes;
  }
  return 0;
}

void Block::fill(Warp& warp, const Preset& preset) const {
  const bool varies = preset.kind == Preset::Kind::kThreadIndex ||
                      preset.kind == Preset::Kind::kLane || preset.kind == Preset::Kind::kLaneMask;
  const std::uint64_t first = value_of(preset, warp.index, 0);
  if (preset.wide) {
    warp.at<std::uint64_t>(preset.target).fill(first);
    return;
  }
  Lanes<std::uint32_t>& lanes = warp.at<std::uint32_t>(preset.target);
  lanes.fill(first);
  for (int lane = 1; varies && lane < kLanes; ++lane) {
    lanes[lane] = value_of(preset, warp.index, lane);
  }
}

void Block::start() {
  std::memset(shared.data(), kPoison, shared.size());
  if (!local_.empty()) std::memset(local_.data(), kPoison, local_.size());
  clocks.restart(static_cast<int>(warps_.size()));
  start_time_ = clocks.now();
  barriers_ = {};
  mbarriers.clear();
  fenced_ = {};
  observed_global_ = false;
  idle_turns_ = 0;
  live_ = low_bits(warps_.size());
  blocked_ = 0;
  for (Warp& warp : warps_) {
    warp.pc = 0;
    warp.live = warp.lanes = low_bits(launch_->block.count() - std::uint64_t{kLanes} * warp.index);
    warp.early = launch_->overlaps ? kAllLanes : 0;
    warp.polled = false;
    warp.parked.clear();
    warp.in_flight.clear();
    for (const Preset& preset : program().presets) {
      if (preset.kind == Preset::Kind::kBlockIndex) fill(warp, preset);
    }
  }
}

void Block::run(std::uint64_t number) {
  number_ = number;
  start();
  try {
    run_warps();
  } catch (const Fault& fault) {
    const Statement& statement =
        *program().origins[running_->current - program().code.data()].statement;
    const Extent& grid = launch_->grid;
    fail(fault.kind, fault.lane, "{}, at {}:{} in {}, block ({},{},{}) thread {}: {}", fault.what(),
         file_name(*program().module, statement.source), statement.source.line, launch_->name,
         grid.coordinate(number, 0), grid.coordinate(number, 1), grid.coordinate(number, 2),
         running_->index * kLanes + fault.lane, quote(statement));
  }
}

void Block::run_warps() {
  Order order(launch_->seed, number_);
  std::vector<int> turns;
  while (live_ != 0) {
    turns.clear();
    for (const int index : LanesOf(live_ & ~blocked_)) turns.push_back(index);
    if (turns.empty()) {
      running_ = &warps_[std::countr_zero(live_)];
      fail(FaultKind::kOther, 0, "deadlock: every warp waits at a barrier that cannot complete");
    }
    order.arrange(turns);
    for (const int index : turns) {
      running_ = &warps_[index];
      warps_[index].run();
      if (warps_[index].live != 0) continue;
      if (!warps_[index].in_flight.bulk_stores.empty()) {
        fail(FaultKind::kOther, 0, "shared race: exit with a bulk store not yet waited for");
      }
      // An exit counts as arrival at barriers of the whole block.
      live_ &= ~bit(index);
      for (Barrier& barrier : barriers_) {
        if (barrier.threads == 0) clocks.release(index, barrier.clock);
        open_if_complete(barrier);
      }
    }
  }
}

void Block::arrive(Warp& warp, std::uint32_t barrier, std::uint32_t threads, bool waits,
                   int votes) {
  if (barrier >= barriers_.size() || threads % kLanes != 0) {
    fail(FaultKind::kOther, 0, "bad barrier: number {} for {} threads", barrier, threads);
  }
  Barrier& state = barriers_[barrier];
  if ((state.arrived & bit(warp.index)) != 0 || (state.arrived != 0 && state.threads != threads)) {
    fail(FaultKind::kOther, 0, "bad barrier: a second arrival, or thread counts that differ");
  }
  state.threads = threads;
  state.arrived |= bit(warp.index);
  state.votes += votes;
  state.voters += std::popcount(warp.active);
  clocks.release(warp.index, state.clock);
  if (waits) {
    state.waiting |= bit(warp.index);
    blocked_ |= bit(warp.index);
  }
  warp.paused = true;
  open_if_complete(state);
}

void Block::open_if_complete(Barrier& barrier) {
  const bool complete =
      barrier.threads == 0
          ? (live_ & ~barrier.arrived) == 0
          : static_cast<std::uint32_t>(std::popcount(barrier.arrived)) * kLanes == barrier.threads;
  if (barrier.arrived == 0 || !complete) return;
  for (const int index : LanesOf(barrier.waiting)) {
    clocks.acquire(index, barrier.clock);
    warps_[index].barrier_votes = barrier.votes;
    warps_[index].barrier_voters = barrier.voters;
  }
  blocked_ &= ~barrier.waiting;
  barrier = {};
}

void Block::fence(const Warp& warp, bool whole_device) {
  Clock released{};
  clocks.release(warp.index, released);
  clocks.release(warp.index, fenced_);
  if (!whole_device) return;
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    const std::atomic_ref time(launch_->fenced[number_ * warps_.size() + i]);
    if (released[i] - start_time_ > time) time = released[i] - start_time_;
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Block::observe(Warp& warp, bool global) {
  clocks.acquire(warp.index, fenced_);
  observed_global_ |= global;
  warp.polled = true;
}

bool Block::has_received(std::uint64_t block, int warp, std::uint32_t time) const {
  return observed_global_ && time < std::atomic_ref(launch_->fenced[block * warps_.size() + warp]);
}

void Block::note_spin(const Warp& warp) {
  if (++idle_turns_ > kMaxIdleTurns) {
    fail(FaultKind::kOther, warp.first_active(),
         "deadlock: polling for a write that does not come (other blocks need not be running)");
  }
}

}  // namespace sim
