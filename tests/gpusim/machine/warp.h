#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "tests/gpusim/machine/in_flight.h"
#include "tests/gpusim/machine/program.h"

namespace sim {

class Block;

// Lanes run in step until a branch parts them. Then one path runs and the others are parked; paths
// merge when they reach the same instruction.
struct Warp {
  struct Path {
    std::uint32_t pc;
    LaneMask lanes;
    bool waiting;  // for the other members of a collective instruction
  };

  template <class T>
  Lanes<T>& at(Register which) const {
    return *reinterpret_cast<Lanes<T>*>(registers + which);
  }

  // Writes the active lanes only.
  template <class T>
  void write(Register which, const Lanes<T>& values) {
    if (active == kAllLanes) [[likely]] {
      Lanes<T>& target = at<T>(which);
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) target[lane] = values[lane];
    } else if constexpr (sizeof(T) == 8) {
      blend_wide(which, values.data());
    } else {
      blend(which, values.data());
    }
  }

  LaneMask true_lanes(Register predicate) const {
    const Lanes<std::uint32_t>& values = at<std::uint32_t>(predicate);
    LaneMask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= (values[lane] & 1) << lane;
    return mask;
  }

  int first_active() const { return std::countr_zero(active); }

  // Runs until the warp exits, waits at a barrier or lets others have a turn.
  void run();
  // These two act on the active lanes.
  void branch(std::uint32_t target);
  void exit();
  // Lets others have a turn the next time that the warp loops.
  void stall();

  std::byte* registers = nullptr;
  const Instruction* current = nullptr;
  std::uint32_t pc = 0;  // of the next instruction
  LaneMask live = 0;     // have not exited
  LaneMask lanes = 0;    // are on the running path
  LaneMask active = 0;   // and pass the instruction's guard
  LaneMask early = 0;    // have not waited for the kernels that this one may overlap
  bool paused = false;
  bool polled = false;  // has looked for another thread's write since it last looped
  std::vector<Path> parked;

  Block* block = nullptr;
  int index = 0;
  std::byte* local = nullptr;
  int barrier_votes = 0;  // of the last barrier: threads whose predicate held, and all threads
  int barrier_voters = 0;
  InFlight in_flight;

 private:
  void blend(Register which, const void* values) const;
  void blend_wide(Register which, const void* values) const;
  void park(const Path& path);
  void switch_path();
  bool release_scattered();
  bool gather(const Instruction& instruction);
  LaneMask members_of(const Instruction& instruction, LaneMask among) const;
  void take_turns(std::uint32_t loop);

  std::uint32_t spins_ = 0;
};

}  // namespace sim
