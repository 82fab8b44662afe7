#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "kernels/buffer.h"
#include "kernels/cuda/runtime/handles.h"

namespace sluice::kernels::cuda {

// Streams data to the device through two pinned buffers: one is filled while the other is sent.
class Uploader {
 public:
  using Fill = FunctionRef<void(std::size_t offset, std::span<std::byte> out)>;

  explicit Uploader(int threads);
  ~Uploader();

  // `fill` writes the bytes for `to`, which is on the device, piece by piece and from several
  // threads at once. Pieces are whole multiples of `granule`, as `to` must be. The last copies may
  // still be under way on return.
  void send(std::span<std::byte> to, std::size_t granule, Fill fill);
  void send(std::byte* to, std::span<const std::byte> bytes);

  // Waits for all copies.
  void wait();

 private:
  struct Slot {
    Buffer pinned;
    Event sent;
  };

  Slot& next_slot(std::size_t bytes);

  ThreadPool pool_;
  Stream stream_;
  std::array<Slot, 2> slots_;
  std::size_t turn_ = 0;
};

}  // namespace sluice::kernels::cuda
