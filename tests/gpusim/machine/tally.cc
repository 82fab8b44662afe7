#include "tests/gpusim/machine/tally.h"

#include <algorithm>

namespace sim {
namespace {

// Collects the distinct values among at most 32.
class Distinct {
 public:
  bool insert(std::uint64_t value) {
    if (value <= largest_) {
      for (int i = size_; i-- > 0;) {
        if (values_[i] == value) return false;
      }
    }
    largest_ = std::max(largest_, value);
    values_[size_++] = value;
    return true;
  }

 private:
  Lanes<std::uint64_t> values_;
  std::uint64_t largest_ = 0;
  int size_ = 0;
};

// A pass serves each group of banks once, and lanes that name the same unit share it.
int count_passes(const Lanes<std::uint64_t>& addresses, LaneMask lanes, int unit_shift) {
  const std::uint64_t group_mask = (128 >> unit_shift) - 1;
  LaneMask groups = 0;
  Lanes<std::uint64_t> last_unit;
  bool conflicts = false;
  for (const int lane : LanesOf(lanes)) {
    const std::uint64_t unit = addresses[lane] >> unit_shift;
    const auto group = static_cast<int>(unit & group_mask);
    if ((groups & bit(group)) != 0) conflicts |= last_unit[group] != unit;
    groups |= bit(group);
    last_unit[group] = unit;
  }
  if (!conflicts) return 1;

  Distinct units;
  std::array<int, kLanes> depth{};
  int passes = 0;
  for (const int lane : LanesOf(lanes)) {
    const std::uint64_t unit = addresses[lane] >> unit_shift;
    if (units.insert(unit)) passes = std::max(passes, ++depth[unit & group_mask]);
  }
  return passes;
}

}  // namespace

void add(GpusimCounts& sum, const GpusimCounts& more) {
  using Fields = std::array<std::uint64_t, sizeof(GpusimCounts) / sizeof(std::uint64_t)>;
  auto fields = std::bit_cast<Fields>(sum);
  const auto others = std::bit_cast<Fields>(more);
  for (std::size_t i = 0; i < fields.size(); ++i) fields[i] += others[i];
  sum = std::bit_cast<GpusimCounts>(fields);
}

void SectorSet::insert(std::uint64_t sector) {
  if (recent_ == nullptr || recent_number_ != sector / kSectorsPerPage) {
    recent_number_ = sector / kSectorsPerPage;
    recent_ = &pages_[recent_number_];
  }
  (*recent_)[sector % kSectorsPerPage / 64] |= std::uint64_t{1} << sector % 64;
}

void SectorSet::absorb(SectorSet& other) {
  for (const auto& [number, page] : other.pages_) {
    Page& own = pages_[number];
    for (std::size_t i = 0; i < page.size(); ++i) own[i] |= page[i];
  }
  other.clear();
}

std::uint64_t SectorSet::size() const {
  std::uint64_t count = 0;
  for (const auto& [number, page] : pages_) {
    for (const std::uint64_t word : page) count += std::popcount(word);
  }
  return count;
}

void SectorSet::clear() {
  pages_.clear();
  recent_ = nullptr;
}

void Tally::count_global(std::uint32_t site, const Lanes<std::uint64_t>& addresses, LaneMask lanes,
                         int bytes, bool reads, bool writes) {
  GpusimCounts& counts = sites[site];
  const std::uint64_t total = static_cast<std::uint64_t>(std::popcount(lanes)) * bytes;
  ++counts.global_requests;
  counts.global_bytes_by_width[std::countr_zero(static_cast<unsigned>(bytes))] += total;
  if (reads) counts.global_load_bytes += total;
  if (writes) counts.global_store_bytes += total;

  Distinct sectors;
  for (const int lane : LanesOf(lanes)) {
    const std::uint64_t sector = addresses[lane] / kSectorBytes;
    if (!sectors.insert(sector)) continue;
    ++counts.global_sectors;
    if (reads) loaded.insert(sector);
    if (writes) stored.insert(sector);
  }
}

// The banks serve 128 bytes at once: a warp of 4-byte accesses, half a warp of 8-byte ones or a
// quarter of 16-byte ones. Only lanes that are served together can conflict.
void Tally::count_shared(std::uint32_t site, const Lanes<std::uint64_t>& addresses, LaneMask lanes,
                         int bytes) {
  GpusimCounts& counts = sites[site];
  ++counts.shared_requests;
  const int unit_shift = std::countr_zero(static_cast<unsigned>(std::max(bytes, 4)));
  const int together = 128 >> unit_shift;
  for (int first = 0; first < kLanes; first += together) {
    const LaneMask phase = lanes & (kAllLanes >> (kLanes - together) << first);
    if (phase == 0) continue;
    const int passes = count_passes(addresses, phase, unit_shift);
    counts.shared_wavefronts += passes;
    counts.bank_conflicts += passes - 1;
  }
}

}  // namespace sim
