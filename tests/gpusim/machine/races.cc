#include "tests/gpusim/machine/races.h"

#include <atomic>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

using Stamp = SharedRaces::Stamp;

constexpr std::uint8_t kSeveralLanes = 32;

std::uint8_t byte_mask(std::uint64_t address, int bytes) {
  return bytes >= 4 ? 0xf : ((1 << bytes) - 1) << address % 4;
}

const char* verb(Use use) { return writes(use) ? "write" : "read"; }

// Is called only for an `earlier` that no synchronization has put in the past.
[[gnu::noinline]] void check_unordered(const char* space, Stamp earlier, Stamp access) {
  if ((earlier.bytes & access.bytes) == 0) return;
  if (is_strong(earlier.use) && is_strong(access.use)) return;
  if (access.use == Use::kSameWrite && writes(earlier.use)) return;
  const bool same_warp = earlier.warp == access.warp;
  if (same_warp && earlier.use == Use::kWarpRead) return;
  if (same_warp && earlier.lane == access.lane) return;
  fail(FaultKind::kOther, access.lane, "{} race: {} after another {}'s {}", space, verb(access.use),
       same_warp ? "lane" : "warp", verb(earlier.use));
}

void record_read(SharedRaces::Word& word, Stamp access, const Clock& known) {
  const Stamp last = word.read;
  if (last.warp != access.warp) {
    word.other_read = last;
  } else if (last.lane != access.lane && last.bytes == access.bytes && last.use == access.use &&
             last.time >= known[last.warp]) {
    access.lane = kSeveralLanes;
  }
  word.read = access;
}

// A global word's last write. Blocks are numbered through all launches, and time runs from the
// block's start.
struct GlobalStamp {
  std::uint64_t block : 28;
  std::uint64_t time : 22;
  std::uint64_t warp : 5;
  std::uint64_t lane : 5;
  std::uint64_t bytes : 4;
};

constexpr std::uint64_t kBlockMask = (1 << 28) - 1;
constexpr std::uint32_t kLatestTime = (1 << 22) - 1;

void check_global_word(const Block& block, GlobalStamp write, Stamp access) {
  const Launch& launch = block.launch();
  const std::uint64_t writer = (write.block - launch.first_block) & kBlockMask;
  if (writer >= launch.grid.count() || (write.bytes & access.bytes) == 0) return;
  if (access.use == Use::kReadOnlyRead) {
    fail(FaultKind::kOther, access.lane,
         "global race: read through the read-only cache of what this launch wrote");
  }

  if (writer == block.number()) {
    const std::uint32_t time = block.start_time() + write.time;
    if (time < block.clocks.known_to(access.warp)[write.warp]) return;
    const Stamp earlier{time, static_cast<std::uint8_t>(write.warp),
                        static_cast<std::uint8_t>(write.lane),
                        static_cast<std::uint8_t>(write.bytes), Use::kWrite};
    check_unordered("global", earlier, access);
  } else if (access.use != Use::kSameWrite &&
             !block.has_received(writer, static_cast<int>(write.warp), write.time)) {
    fail(FaultKind::kOther, access.lane,
         "global race: {} after another block's write, with no fence and atomic between them",
         verb(access.use));
  }
}

}  // namespace

void SharedRaces::resize(std::uint32_t bytes) {
  if (chunks_.size() < bytes / kChunkBytes + 1) chunks_.resize(bytes / kChunkBytes + 1);
}

inline std::span<SharedRaces::Word> SharedRaces::words_at(std::uint32_t address, int bytes) {
  Chunk& chunk = chunks_[address / kChunkBytes];
  if (bytes == kChunkBytes) return {chunk.words.data(), chunk.whole ? 1 : chunk.words.size()};
  if (chunk.whole) chunk.words.fill(chunk.words[0]);
  chunk.whole = false;
  return {&chunk.words[address % kChunkBytes / 4], bytes == 8 ? 2U : 1U};
}

void SharedRaces::check(const Warp& warp, int lane, std::uint32_t address, int bytes, Use use) {
  const Block& block = *warp.block;
  const Clock& known = block.clocks.known_to(warp.index);
  const Stamp access{block.clocks.now(), static_cast<std::uint8_t>(warp.index),
                     static_cast<std::uint8_t>(lane), byte_mask(address, bytes), use};
  const auto check_after = [&](const Stamp& earlier) {
    if (earlier.time >= known[earlier.warp]) check_unordered("shared", earlier, access);
  };

  for (Word& word : words_at(address, bytes)) {
    if (use == Use::kCopyEnd) {
      word.write = access;
      continue;
    }
    if (word.write.use == Use::kCopyStart && word.write.time >= block.start_time()) {
      fail(FaultKind::kOther, lane, "shared race: {} of the target of a copy not yet waited for",
           verb(use));
    }
    check_after(word.write);
    if (writes(use)) {
      check_after(word.read);
      check_after(word.other_read);
      word.write = access;
    } else {
      record_read(word, access, known);
    }
  }
  // Whatever follows this write also follows the reads before it, so they need not be told apart.
  if (bytes == kChunkBytes && writes(use)) chunks_[address / kChunkBytes].whole = true;
}

void SharedRaces::land(const BulkChunk& chunk) {
  for (Word& word : words_at(chunk.shared, chunk.size)) {
    word.write.use = chunk.by_tma ? Use::kBulkWrite : Use::kWrite;
  }
}

void SharedRaces::check_proxy(const Warp& warp, int lane, std::uint32_t address) {
  const Clock& known = warp.block->clocks.known_to(warp.index);
  for (const Word& word : words_at(address, kChunkBytes)) {
    const Stamp& write = word.write;
    if (write.use == Use::kBulkWrite || write.time < known[kMaxWarps + write.warp]) continue;
    fail(FaultKind::kOther, lane, "shared race: an asynchronous read with no fence.proxy.async");
  }
}

void SharedRaces::end_read(const Warp& warp, int lane, std::uint32_t address, std::uint32_t start) {
  for (const Word& word : words_at(address, kChunkBytes)) {
    if (word.write.time < start) continue;
    fail(FaultKind::kOther, lane, "shared race: write to the source of a read not yet waited for");
  }
  check(warp, lane, address, kChunkBytes, Use::kWarpRead);
}

void check_global_race(const Warp& warp, int lane, Region& region, std::uint64_t address, int bytes,
                       Use use) {
  const Block& block = *warp.block;
  const Launch& launch = block.launch();
  const Stamp access{block.clocks.now(), static_cast<std::uint8_t>(warp.index),
                     static_cast<std::uint8_t>(lane), byte_mask(address, bytes), use};
  const bool recorded = writes(use) && !is_strong(use);
  const std::uint32_t age = access.time - block.start_time();
  const GlobalStamp stamp{(launch.first_block + block.number()) & kBlockMask,
                          age < kLatestTime ? age : kLatestTime, access.warp, access.lane,
                          access.bytes};
  if (recorded) region.written_by_launch.store(launch.first_block, std::memory_order_relaxed);

  for (int offset = 0; offset < bytes; offset += 4) {
    const std::atomic_ref word(region.last_write(address + offset));
    const auto last = std::bit_cast<GlobalStamp>(word.load(std::memory_order_relaxed));
    check_global_word(block, last, access);
    if (recorded) word.store(std::bit_cast<std::uint64_t>(stamp), std::memory_order_relaxed);
  }
}

}  // namespace sim
