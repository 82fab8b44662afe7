#include "tests/gpusim/machine/warp.h"

#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

// Trips round a polling loop before other paths and warps get a turn.
constexpr std::uint32_t kSpinsPerTurn = 64;

template <class T>
void blend_lanes(T* __restrict target, const T* __restrict values, LaneMask mask) {
  for (T lane = 0; lane < kLanes; ++lane) {
    const T chosen = -((T{mask} >> lane) & 1);
    target[lane] = (values[lane] & chosen) | (target[lane] & ~chosen);
  }
}

}  // namespace

void Warp::blend(Register which, const void* values) const {
  blend_lanes(at<std::uint32_t>(which).data(), static_cast<const std::uint32_t*>(values), active);
}

void Warp::blend_wide(Register which, const void* values) const {
  blend_lanes(at<std::uint64_t>(which).data(), static_cast<const std::uint64_t*>(values), active);
}

void Warp::run() {
  const Instruction* const code = block->program().code.data();
  GpusimCounts* const counts = block->tally.sites.data();
  for (paused = false; !paused;) {
    if (!parked.empty() && (lanes == 0 || code[pc].starts_block)) switch_path();
    const Instruction& instruction = code[pc];
    current = &instruction;
    if (instruction.members != kNoRegister && !gather(instruction)) continue;

    active = lanes;
    if (instruction.guard != kNoRegister) {
      const LaneMask holds = true_lanes(instruction.guard);
      active &= instruction.guard_negated ? ~holds : holds;
    }
    ++pc;
    ++counts[instruction.site].instructions;
    if (active != 0) instruction.execute(*this, instruction);
  }
}

void Warp::branch(std::uint32_t target) {
  const bool loops = block->program().code[target].rank <= current->rank;
  if (active == lanes) {
    pc = target;
  } else {
    park({target, active, false});
    lanes &= ~active;
  }
  if (loops && polled) {
    polled = false;
    if (++spins_ % kSpinsPerTurn == 0) take_turns(target);
  }
}

// The loop may be waiting for another warp, or for lanes of this one that rank behind it.
void Warp::take_turns(std::uint32_t loop) {
  if (lanes != 0) park({pc, lanes, false});
  lanes = 0;
  const bool can_stand_aside = block->program().code[loop].members == kNoRegister;
  for (Path& path : parked) path.waiting = can_stand_aside && path.pc == loop;
  paused = true;
  block->note_spin(*this);
}

void Warp::stall() {
  polled = true;
  spins_ |= kSpinsPerTurn - 1;
}

void Warp::exit() {
  live &= ~active;
  lanes &= ~active;
  for (Path& path : parked) path.waiting = false;
  paused = live == 0;
}

void Warp::park(const Path& path) {
  for (Path& other : parked) {
    if (other.pc == path.pc) {
      other.lanes |= path.lanes;
      other.waiting = path.waiting;
      return;
    }
  }
  parked.push_back(path);
}

void Warp::switch_path() {
  if (lanes != 0) park({pc, lanes, false});
  const Instruction* const code = block->program().code.data();
  Path* best = nullptr;
  do {
    for (Path& path : parked) {
      if (!path.waiting && (best == nullptr || code[path.pc].rank < code[best->pc].rank)) {
        best = &path;
      }
    }
  } while (best == nullptr && release_scattered());

  if (best == nullptr) {
    current = &code[parked.front().pc];
    fail(FaultKind::kOther, std::countr_zero(parked.front().lanes),
         "divergence: lanes {:#010x} wait for lanes that never come", parked.front().lanes);
  }
  pc = best->pc;
  lanes = best->lanes;
  *best = parked.back();
  parked.pop_back();
}

// With every path waiting, frees those that only stood aside, or else those that have met at
// different __syncwarp()s.
bool Warp::release_scattered() {
  const Instruction* const code = block->program().code.data();
  LaneMask arrived = 0;
  bool released = false;
  for (Path& path : parked) {
    if (code[path.pc].meets_anywhere) arrived |= path.lanes;
    if (code[path.pc].members == kNoRegister) {
      path.waiting = false;
      released = true;
    }
  }
  if (released) return true;

  for (Path& path : parked) {
    const Instruction& instruction = code[path.pc];
    if (instruction.meets_anywhere && (members_of(instruction, path.lanes) & ~arrived) == 0) {
      path = {path.pc + 1, path.lanes, false};
      released = true;
    }
  }
  if (released) block->clocks.synchronize_lanes(index);
  return released;
}

LaneMask Warp::members_of(const Instruction& instruction, LaneMask among) const {
  LaneMask members = 0;
  for (const int lane : LanesOf(among)) members |= at<LaneMask>(instruction.members)[lane];
  return members & live;
}

bool Warp::gather(const Instruction& instruction) {
  if (lanes == live) return true;
  for (Path& path : parked) {
    if (path.pc == pc) {
      lanes |= path.lanes;
      path = parked.back();
      parked.pop_back();
      break;
    }
  }
  if ((members_of(instruction, lanes) & ~lanes) == 0) return true;
  park({pc, lanes, true});
  lanes = 0;
  return false;
}

}  // namespace sim
