// Counts of instructions and of memory traffic.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

inline constexpr std::uint64_t kSectorBytes = 32;

void add(GpusimCounts& sum, const GpusimCounts& more);

class SectorSet {
 public:
  void insert(std::uint64_t sector);
  // Moves all of `other` into this set.
  void absorb(SectorSet& other);
  std::uint64_t size() const;
  void clear();

 private:
  static constexpr std::uint64_t kSectorsPerPage = 4096;
  using Page = std::array<std::uint64_t, kSectorsPerPage / 64>;

  std::unordered_map<std::uint64_t, Page> pages_;
  std::uint64_t recent_number_ = 0;
  Page* recent_ = nullptr;
};

struct Tally {
  // Each of `lanes` accesses `bytes` at its address.
  void count_global(std::uint32_t site, const Lanes<std::uint64_t>& addresses, LaneMask lanes,
                    int bytes, bool reads, bool writes);
  void count_shared(std::uint32_t site, const Lanes<std::uint64_t>& addresses, LaneMask lanes,
                    int bytes);

  std::vector<GpusimCounts> sites;
  SectorSet loaded;
  SectorSet stored;
};

}  // namespace sim
