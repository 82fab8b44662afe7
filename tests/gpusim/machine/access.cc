#include "tests/gpusim/machine/access.h"

#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

// Every valid address is below 2^63, so a top bit shows a wild address or a negative margin.
bool all_within(const Lanes<std::uint64_t>& addresses, std::uint64_t first, std::uint64_t end,
                std::uint64_t bytes) {
  std::uint64_t bits = 0;
  for (const std::uint64_t each : addresses) bits |= each | (each - first) | (end - bytes - each);
  return bits >> 63 == 0;
}

}  // namespace

Access::Access(Warp& warp, const Address& address, LaneMask lanes, int bytes, Use use,
               const Lanes<std::uint32_t>* partial)
    : warp_(warp), bytes_(bytes), use_(use), partial_(partial) {
  if (has_wide_addresses(address.space)) {
    const Lanes<std::uint64_t>& base = warp.at<std::uint64_t>(address.base);
    const std::int64_t offset = address.offset;
    for (int lane = 0; lane < kLanes; ++lane) addresses_[lane] = base[lane] + offset;
  } else {
    const Lanes<std::uint32_t>& base = warp.at<std::uint32_t>(address.base);
    const auto offset = static_cast<std::uint32_t>(address.offset);
    for (int lane = 0; lane < kLanes; ++lane) addresses_[lane] = base[lane] + offset;
  }

  check_alignment(lanes);
  if (address.space != Space::kGeneric) {
    locate(address.space, lanes);
    return;
  }
  for (const Space space : {Space::kShared, Space::kLocal, Space::kParam}) {
    LaneMask inside = 0;
    for (const int lane : LanesOf(lanes)) {
      if ((addresses_[lane] - window_of(space)) >> 32 != 0) continue;
      addresses_[lane] -= window_of(space);
      inside |= bit(lane);
    }
    locate(space, inside);
    lanes &= ~inside;
  }
  locate(Space::kGlobal, lanes);
}

Access::Access(Warp& warp, int owner, Space space, const Lanes<std::uint64_t>& addresses,
               LaneMask chunks, Use use, const Lanes<std::uint32_t>* partial)
    : warp_(warp),
      owner_(owner),
      bytes_(kChunkBytes),
      use_(use),
      partial_(partial),
      addresses_(addresses) {
  check_alignment(chunks);
  locate(space, chunks);
}

std::uint32_t Access::shared_address(int lane) const {
  if ((shared_ & bit(lane)) == 0)
    fail(FaultKind::kAddress, thread_of(lane), "out of bounds: not shared memory");
  return addresses_[lane];
}

void Access::check_alignment(LaneMask lanes) const {
  const std::uint64_t low_bits = bytes_ - 1;
  std::uint64_t any_bits = 0;
  for (const std::uint64_t each : addresses_) any_bits |= each;
  for (const int lane : LanesOf((any_bits & low_bits) != 0 ? lanes : 0)) {
    if ((addresses_[lane] & low_bits) == 0) continue;
    fail(FaultKind::kAlignment, thread_of(lane), "misaligned address: {} bytes at {:#x}", bytes_,
         addresses_[lane]);
  }
}

void Access::locate(Space space, LaneMask lanes) {
  if (lanes == 0) return;
  Block& block = *warp_.block;
  Launch& launch = block.launch();
  const std::uint32_t site = warp_.current->site;
  switch (space) {
    case Space::kShared:
      shared_ = lanes;
      locate_within("shared", lanes, block.shared.data(), kSharedStart, block.shared.size(), 0);
      if (launch.checks) block.tally.count_shared(site, addresses_, lanes, bytes_);
      break;
    case Space::kLocal:
      locate_within("local", lanes, warp_.local, 0, block.program().local_bytes,
                    block.program().local_bytes);
      block.tally.sites[site].local_bytes += std::popcount(lanes) * bytes_;
      break;
    case Space::kParam:
      locate_within("parameter", lanes, launch.parameters.data(), 0,
                    writes(use_) ? 0 : launch.parameters.size(), 0);
      break;
    case Space::kConst: locate_global(lanes); break;
    default:
      global_ = lanes;
      locate_global(lanes);
      if (launch.checks) {
        block.tally.count_global(site, addresses_, lanes, bytes_, reads(use_), writes(use_));
      }
  }
}

void Access::locate_within(const char* name, LaneMask lanes, std::byte* base, std::uint64_t first,
                           std::uint64_t end, std::uint64_t lane_stride) {
  const std::uint64_t bytes = bytes_;
  if (lanes == kAllLanes && lane_stride == 0 && all_within(addresses_, first, end, bytes)) {
    for (int lane = 0; lane < kLanes; ++lane) places_[lane] = base + addresses_[lane];
    return;
  }
  for (const int lane : LanesOf(lanes)) {
    const std::uint64_t address = addresses_[lane];
    if (address < first || address + bytes > end) {
      fail(FaultKind::kAddress, thread_of(lane),
           "out of bounds: {} bytes at offset {} of {} bytes of {} memory", bytes_,
           static_cast<std::int32_t>(address - first), end - first, name);
    }
    places_[lane] = base + lane * lane_stride + address;
  }
}

void Access::locate_global(LaneMask lanes) {
  Region* region = warp_.block->recent_region;
  for (const int lane : LanesOf(lanes)) {
    if (region == nullptr || !region->holds(addresses_[lane], bytes_of(lane))) {
      region = find_region(lane);
    }
    regions_[lane] = region;
    places_[lane] = region->at(addresses_[lane]);
  }
  warp_.block->recent_region = region;
}

Region* Access::find_region(int lane) const {
  const Launch& launch = warp_.block->launch();
  const std::uint64_t address = addresses_[lane];
  Region* region = launch.memory->find_before(address);
  if (region == nullptr || address - region->start() > region->bytes() + (1 << 28)) {
    fail(FaultKind::kAddress, thread_of(lane), "out of bounds: {:#x} is {}", address,
         Memory::is_device_address(address) ? "freed, or before or far beyond an allocation"
                                            : "neither device memory nor pinned");
  }
  if (!region->holds(address, bytes_of(lane))) {
    fail(FaultKind::kAddress, thread_of(lane),
         "out of bounds: {} bytes at offset {} of an allocation of {} bytes", bytes_,
         address - region->start(), region->bytes());
  }
  if (region->device() != kHost && region->device() != launch.device) {
    fail(FaultKind::kAddress, thread_of(lane), "out of bounds: {:#x} is on device {}", address,
         region->device());
  }
  return region;
}

void Access::check_races(LaneMask unchanged) const {
  Block& block = *warp_.block;
  if (is_strong(use_) && reads(use_)) block.observe(warp_, global_ != 0);
  if (!block.launch().checks) return;

  const auto use_of = [&](int lane) {
    return use_ == Use::kWrite && (unchanged & bit(lane)) != 0 ? Use::kSameWrite : use_;
  };
  for (const int lane : LanesOf(shared_)) {
    block.shared_races.check(warp_, thread_of(lane), addresses_[lane], bytes_, use_of(lane));
  }
  const std::uint64_t this_launch = block.launch().first_block;
  for (const int lane : LanesOf(global_)) {
    Region& region = *regions_[lane];
    const std::uint64_t writer = region.written_by_launch.load(std::memory_order_relaxed);
    if ((warp_.early & bit(thread_of(lane))) != 0 && (writes(use_) || writer != 0)) {
      fail(FaultKind::kOther, thread_of(lane), "overlap: {} before griddepcontrol.wait",
           writes(use_) ? "a write" : "a read of an allocation that kernels write");
    }
    if (writes(use_) || writer == this_launch) {
      check_global_race(warp_, thread_of(lane), region, addresses_[lane], bytes_of(lane),
                        use_of(lane));
    }
  }
}

void Access::check_asynchronous_read() const {
  check_races();
  Block& block = *warp_.block;
  for (const int lane : LanesOf(block.launch().checks ? shared_ : 0)) {
    block.shared_races.check_proxy(warp_, thread_of(lane), addresses_[lane]);
  }
}

}  // namespace sim
