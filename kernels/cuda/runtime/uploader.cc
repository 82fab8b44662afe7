#include "kernels/cuda/runtime/uploader.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"
#include "kernels/cuda/runtime/memory.h"

namespace sluice::kernels::cuda {
namespace {

// One copy: long enough to fill the bus, and small enough that pinning it takes no time.
constexpr std::size_t kCopyBytes = 32 << 20;
// One thread's work at a time. It shrinks so that a small weight, such as an expert, busies all.
constexpr std::size_t kLargestPieceBytes = 1 << 20;
constexpr std::size_t kSmallestPieceBytes = 32 << 10;

}  // namespace

Uploader::Uploader(int threads) : pool_(threads), stream_(make_stream()) {
  for (Slot& slot : slots_) slot.sent = make_event();
}

Uploader::~Uploader() { check_release(cudaStreamSynchronize(stream_.get())); }

void Uploader::send(std::span<std::byte> to, std::size_t granule, Fill fill) {
  const std::size_t bytes = to.size();
  SLUICE_CHECK(granule > 0 && bytes % granule == 0);
  const std::size_t piece =
      round_up(std::clamp(bytes / pool_.size(), kSmallestPieceBytes, kLargestPieceBytes), granule);
  const std::size_t most = std::max<std::size_t>(kCopyBytes / piece, 1) * piece;
  for (std::size_t offset = 0; offset < bytes; offset += most) {
    const std::size_t count = std::min(most, bytes - offset);
    const Slot& slot = next_slot(count);
    pool_.run(static_cast<int>(ceil_div(count, piece)), [&](int index, int) {
      const std::size_t start = index * piece;
      fill(offset + start, {slot.pinned.data() + start, std::min(piece, count - start)});
    });
    check(cudaMemcpyAsync(to.data() + offset, slot.pinned.data(), count, cudaMemcpyHostToDevice,
                          stream_.get()),
          "upload weights");
    check(cudaEventRecord(slot.sent.get(), stream_.get()), "record an event");
  }
}

void Uploader::send(std::byte* to, std::span<const std::byte> bytes) {
  send({to, bytes.size()}, 1, [&](std::size_t offset, std::span<std::byte> out) {
    std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
  });
}

void Uploader::wait() { check(cudaStreamSynchronize(stream_.get()), "upload weights"); }

Uploader::Slot& Uploader::next_slot(std::size_t bytes) {
  Slot& slot = slots_[turn_++ % slots_.size()];
  check(cudaEventSynchronize(slot.sent.get()), "upload weights");
  if (slot.pinned.size() < bytes) {
    slot.pinned = {};
    slot.pinned = allocate_pinned(bytes);
  }
  return slot;
}

}  // namespace sluice::kernels::cuda
