#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/gpusim/machine/races.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

// One request to memory by some lanes of a warp. Making it checks bounds and alignment, and counts
// it for the running instruction.
class Access {
 public:
  struct Address {
    Space space;
    Register base;  // wide for generic, global and constant addresses, and otherwise narrow
    std::int64_t offset;
  };

  // With `partial`, a lane touches only that many of its bytes of global memory.
  Access(Warp& warp, const Address& address, LaneMask lanes, int bytes, Use use,
         const Lanes<std::uint32_t>* partial = nullptr);
  // Up to 32 chunks that the hardware moves for `owner`, at addresses that no register holds.
  Access(Warp& warp, int owner, Space space, const Lanes<std::uint64_t>& addresses, LaneMask chunks,
         Use use, const Lanes<std::uint32_t>* partial = nullptr);

  std::byte* operator[](int lane) const { return places_[lane]; }

  // Within shared memory, wherever a generic address was given.
  std::uint32_t shared_address(int lane) const;

  // `unchanged` are the lanes of a plain store that wrote what was there already.
  void check_races(LaneMask unchanged = 0) const;
  // The same, for a read of whole chunks of shared memory by TMA or wgmma.
  void check_asynchronous_read() const;

 private:
  void check_alignment(LaneMask lanes) const;
  void locate(Space space, LaneMask lanes);
  void locate_global(LaneMask lanes);
  void locate_within(const char* name, LaneMask lanes, std::byte* base, std::uint64_t first,
                     std::uint64_t end, std::uint64_t lane_stride);
  Region* find_region(int lane) const;
  int bytes_of(int lane) const { return partial_ != nullptr ? (*partial_)[lane] : bytes_; }
  int thread_of(int lane) const { return owner_ < 0 ? lane : owner_; }

  Warp& warp_;
  int owner_ = -1;
  int bytes_;
  Use use_;
  const Lanes<std::uint32_t>* partial_;
  LaneMask shared_ = 0;
  LaneMask global_ = 0;
  Lanes<std::uint64_t> addresses_;
  Lanes<std::byte*> places_;
  Lanes<Region*> regions_;
};

constexpr bool has_wide_addresses(Space space) { return space < Space::kShared; }

}  // namespace sim
