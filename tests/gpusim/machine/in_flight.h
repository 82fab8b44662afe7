// What a warp has started and not yet waited for. A group is numbered by the commits before it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "tests/gpusim/machine/lanes.h"

namespace sim {

// The most that a lane moves at once, and the unit of all that the hardware moves in bulk.
inline constexpr int kChunkBytes = 16;

// One cp.async instruction.
struct PendingCopy {
  LaneMask lanes = 0;  // that have yet to finish
  int bytes = 0;
  Lanes<std::uint32_t> group;
  Lanes<std::uint32_t> source_bytes;  // the rest are zeros
  Lanes<std::byte*> from;
  Lanes<std::byte*> to;
};

struct BulkChunk {
  std::byte* global;
  std::uint32_t shared;
  std::uint32_t bytes;  // that lie within the tensor
  std::uint8_t size = kChunkBytes;
  bool by_tma = true;  // or by a cp.async that was handed to an mbarrier
};

struct PendingStore {
  int lane;
  std::uint32_t group;
  std::uint32_t start_time;
  std::vector<BulkChunk> chunks;
};

// One wgmma. Until its wait, the register of result i holds the NaN `first_ticket + i`.
struct PendingProduct {
  std::uint32_t group;
  std::uint32_t start_time;
  std::uint32_t first_ticket;
  std::vector<Lanes<float>> results;
  std::vector<std::uint32_t> chunks;  // of shared memory, that it reads
};

struct InFlight {
  PendingCopy& add_copy() {
    for (PendingCopy& copy : copies) {
      if (copy.lanes == 0) return copy;
    }
    return copies.emplace_back();
  }

  void clear() {
    copies.clear();
    bulk_stores.clear();
    products.clear();
    products_fenced = false;
  }

  std::vector<PendingCopy> copies;
  std::vector<PendingStore> bulk_stores;
  std::deque<PendingProduct> products;
  bool products_fenced = false;  // wgmma.fence has run since the warp last got results

  // Commits so far. Only differences matter.
  Lanes<std::uint32_t> copy_groups{};
  Lanes<std::uint32_t> store_groups{};
  std::uint32_t product_groups = 0;
};

}  // namespace sim
