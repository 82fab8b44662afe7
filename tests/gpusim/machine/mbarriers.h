// The mbarriers of a block, by shared address. A bulk copy lands as late as is legal: when somebody
// needs the end of a phase to which all threads have arrived.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "tests/gpusim/machine/clocks.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

class Mbarrier {
 public:
  Mbarrier(Block& block, std::uint32_t count) : block_(&block), count_(count), missing_(count) {}

  // Returns the number of the phase.
  std::uint32_t arrive(const Warp& warp, int lane, std::uint32_t count);
  void expect(std::uint32_t bytes);
  void add_copy(const Warp& warp, std::vector<BulkChunk> chunks);
  // Whether the latest phase of this parity is over.
  bool test(Warp& warp, std::uint32_t parity);

 private:
  void land_copies();
  void end_phase_if_complete();

  Block* block_;
  std::uint32_t count_;
  std::uint32_t missing_;
  std::int64_t missing_bytes_ = 0;
  std::uint32_t phase_ = 0;
  std::deque<std::vector<BulkChunk>> copies_;
  Clock arrived_{};
  Clock completed_{};
};

class Mbarriers {
 public:
  void clear() { by_address_.clear(); }
  void init(const Warp& warp, int lane, std::uint32_t address, std::uint32_t count);
  void invalidate(std::uint32_t address) { by_address_.erase(address); }
  // Faults if there is none.
  Mbarrier& find(int lane, std::uint32_t address);

 private:
  std::map<std::uint32_t, Mbarrier> by_address_;
};

}  // namespace sim
