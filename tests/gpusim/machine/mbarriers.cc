#include "tests/gpusim/machine/mbarriers.h"

#include <cstring>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/block.h"

namespace sim {

std::uint32_t Mbarrier::arrive(const Warp& warp, int lane, std::uint32_t count) {
  land_copies();
  if (count == 0 || count > missing_) {
    fail(FaultKind::kOther, lane, "bad barrier: {} arrivals where {} are missing", count, missing_);
  }
  const std::uint32_t phase = phase_;
  missing_ -= count;
  block_->clocks.release(warp.index, arrived_);
  block_->note_progress();
  end_phase_if_complete();
  return phase;
}

void Mbarrier::expect(std::uint32_t bytes) {
  land_copies();
  missing_bytes_ += bytes;
}

void Mbarrier::add_copy(const Warp& warp, std::vector<BulkChunk> chunks) {
  block_->clocks.release(warp.index, arrived_);
  copies_.push_back(std::move(chunks));
}

bool Mbarrier::test(Warp& warp, std::uint32_t parity) {
  const auto is_over = [&] { return ((phase_ ^ parity) & 1) != 0; };
  if (!is_over()) land_copies();
  if (!is_over()) {
    warp.stall();
    return false;
  }
  block_->clocks.acquire(warp.index, completed_);
  return true;
}

void Mbarrier::land_copies() {
  for (; missing_ == 0 && !copies_.empty(); copies_.pop_front()) {
    for (const BulkChunk& chunk : copies_.front()) {
      std::byte* const to = &block_->shared[chunk.shared];
      std::memset(to, 0, chunk.size);
      if (chunk.bytes != 0) std::memcpy(to, chunk.global, chunk.bytes);
      block_->shared_races.land(chunk);
      missing_bytes_ -= chunk.size;
    }
    end_phase_if_complete();
  }
}

void Mbarrier::end_phase_if_complete() {
  if (missing_ != 0 || missing_bytes_ != 0) return;
  ++phase_;
  missing_ = count_;
  completed_ = arrived_;
}

void Mbarriers::init(const Warp& warp, int lane, std::uint32_t address, std::uint32_t count) {
  if (count == 0 || count >= 1 << 20) {
    fail(FaultKind::kOther, lane, "bad barrier: an mbarrier for {} threads", count);
  }
  by_address_.insert_or_assign(address, Mbarrier(*warp.block, count));
}

Mbarrier& Mbarriers::find(int lane, std::uint32_t address) {
  const auto found = by_address_.find(address);
  if (found == by_address_.end()) {
    fail(FaultKind::kOther, lane, "bad barrier: an mbarrier that is not initialized");
  }
  return found->second;
}

}  // namespace sim
