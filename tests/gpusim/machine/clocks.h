#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace sim {

inline constexpr int kMaxWarps = 32;

// For each warp of a block, the time before which its accesses are known to be over. Then the same
// as the async proxy knows it, through which TMA and wgmma read: only a proxy fence tells it.
using Clock = std::array<std::uint32_t, 2 * kMaxWarps>;

// The happens-before relation in one block. Time advances at each synchronization. Whatever orders
// warps, be it a barrier or a flag, is a Clock that some release into and others acquire.
class Clocks {
 public:
  std::uint32_t now() const { return now_; }
  // A time later than that of any access so far.
  std::uint32_t tick() { return ++now_; }
  const Clock& known_to(int warp) const { return known_[warp]; }

  // Puts everything so far in the past of every warp.
  void restart(int warps) {
    ++now_;
    for (int warp = 0; warp < warps; ++warp) known_[warp].fill(now_);
  }

  // Orders the lanes of one warp among themselves.
  void synchronize_lanes(int warp) { known_[warp][warp] = ++now_; }

  void fence_proxy(int warp) {
    Clock& known = known_[warp];
    std::copy_n(known.begin(), kMaxWarps, known.begin() + kMaxWarps);
    known[kMaxWarps + warp] = ++now_;
  }

  void release(int warp, Clock& into) {
    join(into, known_[warp]);
    into[warp] = ++now_;
  }

  void acquire(int warp, const Clock& from) { join(known_[warp], from); }

 private:
  static void join(Clock& into, const Clock& from) {
    for (std::size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], from[i]);
  }

  std::uint32_t now_ = 0;
  std::array<Clock, kMaxWarps> known_{};
};

}  // namespace sim
