// Finds pairs of accesses to the same bytes that nothing orders, at least one of them a write.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/gpusim/machine/clocks.h"
#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

enum class Use : std::uint8_t {
  kRead,
  kWarpRead,      // by the warp as one, as in ldmatrix
  kReadOnlyRead,  // through the cache that does not see writes, as in ld.global.nc
  kStrongRead,    // volatile, relaxed or acquiring. Strong accesses do not race with each other
  kWrite,
  kSameWrite,  // stores what is there already, which is harmless after another write
  kStrongWrite,
  kAtomic,
  kCopyStart,  // of an asynchronous write: nobody may touch the bytes until its end
  kCopyEnd,
  kBulkWrite,  // by TMA, once it has landed
};

constexpr bool writes(Use use) { return use >= Use::kWrite; }
constexpr bool reads(Use use) { return use < Use::kWrite || use == Use::kAtomic; }
constexpr bool is_strong(Use use) {
  return use == Use::kStrongRead || use == Use::kStrongWrite || use == Use::kAtomic;
}

// Remembers, for each word, the last write and the last reads by two different warps.
class SharedRaces {
 public:
  void resize(std::uint32_t bytes);
  void check(const Warp& warp, int lane, std::uint32_t address, int bytes, Use use);

  // Ends a copy that an mbarrier orders. It counts as written when it started.
  void land(const BulkChunk& chunk);

  // These two act on a chunk of 16 bytes.
  // Before a read by TMA or wgmma, which see what threads wrote only after a proxy fence.
  void check_proxy(const Warp& warp, int lane, std::uint32_t address);
  // Ends an asynchronous read, whose source nobody may have written since `start`.
  void end_read(const Warp& warp, int lane, std::uint32_t address, std::uint32_t start);

  struct Stamp {
    std::uint32_t time;
    std::uint8_t warp;
    std::uint8_t lane;
    std::uint8_t bytes;  // a mask
    Use use;
  };

  struct Word {
    Stamp write;
    Stamp read;
    Stamp other_read;
  };

 private:
  // Most accesses are to whole chunks. While they are, the first word stands for all four.
  struct Chunk {
    bool whole = true;
    std::array<Word, kChunkBytes / 4> words{};
  };

  std::span<Word> words_at(std::uint32_t address, int bytes);

  std::vector<Chunk> chunks_;
};

// Remembers only the last plain write to each word. A write after a read shows in an order that
// runs the writer first.
void check_global_race(const Warp& warp, int lane, Region& region, std::uint64_t address, int bytes,
                       Use use);

}  // namespace sim
