#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/machine/clocks.h"
#include "tests/gpusim/machine/launch.h"
#include "tests/gpusim/machine/mbarriers.h"
#include "tests/gpusim/machine/races.h"
#include "tests/gpusim/machine/tally.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

// Runs the blocks of a launch one after another. Each warp runs alone as far as it can, which is
// the order most likely to show a missing barrier.
class Block {
 public:
  void prepare(Launch& launch);
  void run(std::uint64_t number);

  Launch& launch() const { return *launch_; }
  const Program& program() const { return *launch_->program; }
  std::uint64_t number() const { return number_; }
  std::uint32_t start_time() const { return start_time_; }

  // `threads` is 0 for all that have not exited. `votes` lanes of the warp have a true predicate.
  void arrive(Warp& warp, std::uint32_t barrier, std::uint32_t threads, bool waits, int votes);

  // Ordering through flags. A fence makes what the warp knows of visible to all that later observe
  // any flag, which can miss a race but never invents one.
  void fence(const Warp& warp, bool whole_device);
  void observe(Warp& warp, bool global);
  bool has_received(std::uint64_t block, int warp, std::uint32_t time) const;

  // A block that keeps polling and changes nothing is deadlocked.
  void note_spin(const Warp& warp);
  void note_progress() { idle_turns_ = 0; }

  std::vector<std::byte> shared;  // by address
  Clocks clocks;
  Mbarriers mbarriers;
  SharedRaces shared_races;
  Tally tally;
  Region* recent_region = nullptr;

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  struct Barrier {
    std::uint32_t threads = 0;
    std::uint32_t arrived = 0;  // warps, as masks
    std::uint32_t waiting = 0;
    int votes = 0;
    int voters = 0;
    Clock clock{};
  };

  void start();
  void run_warps();
  void fill(Warp& warp, const Preset& preset) const;
  std::uint64_t value_of(const Preset& preset, int warp, int lane) const;
  void open_if_complete(Barrier& barrier);

  Launch* launch_ = nullptr;
  std::uint64_t number_ = 0;
  std::vector<Warp> warps_;
  std::vector<Line> registers_;
  std::vector<std::byte> local_;
  const Warp* running_ = nullptr;
  std::uint32_t live_ = 0;  // warps, as masks
  std::uint32_t blocked_ = 0;
  std::array<Barrier, 16> barriers_;
  std::uint32_t start_time_ = 0;
  Clock fenced_{};
  bool observed_global_ = false;
  std::uint32_t idle_turns_ = 0;
};

}  // namespace sim
