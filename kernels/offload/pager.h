#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/buffer.h"
#include "kernels/weight.h"

namespace sluice::kernels::offload {

enum class Projection : std::uint8_t { kUp, kDown };

// An expert on its way to a slot. Layers count only those that have experts.
struct Fetch {
  int layer = 0;
  int expert = 0;
  int slot = 0;
};

// What offloading needs of a GPU beyond a Device. It keeps all experts in host memory, already in
// the GPU's layout, and has slots on the GPU that can each hold any of them. Its copies are not
// ordered with the device's steps, and may run beside one.
class Pager {
 public:
  // Between the GPU and pinned memory, in any direction. The rows arrive next to each other.
  struct Copy {
    void* to = nullptr;
    const void* from = nullptr;
    std::size_t row_bytes = 0;
    int rows = 1;
    std::size_t from_pitch = row_bytes;
  };

  virtual ~Pager() = default;

  // Stores one projection of the next layer. These three throw Error when memory runs out.
  virtual void add(Projection projection, std::span<const WeightSource> experts) = 0;
  // Once, after all layers were added, and with at least as many as any of them has experts.
  virtual void allocate_slots(int count) = 0;
  virtual Buffer allocate_pinned(std::size_t bytes) = 0;

  virtual std::size_t slot_bytes() const = 0;
  // For an Experts whose `slots` name the pager's.
  virtual const ExpertWeights& in_slots(int layer, Projection projection) const = 0;

  // Fetches run in order, in the background.
  virtual void start(const Fetch& fetch) = 0;
  virtual bool is_fetching() = 0;
  virtual void wait_for_fetches() = 0;

  // Waits for these copies, but not for fetches.
  virtual void copy(std::span<const Copy> copies) = 0;
};

}  // namespace sluice::kernels::offload
