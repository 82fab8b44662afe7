#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "kernels/buffer.h"
#include "kernels/ops.h"
#include "kernels/weight.h"

namespace sluice::kernels {

// The largest operations that a device will be given.
struct Workload {
  int rows = 0;
  int linear_inputs = 0;
  int vocab_size = 0;
};

// Somewhere to keep tensors and run operations, in order. One thread at a time.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual std::int64_t free_memory() const = 0;
  // A nominal figure for large products, good enough to size a step.
  virtual double multiply_adds_per_second() const = 0;
  virtual std::size_t kv_block_bytes(const Heads& heads) const = 0;

  // Both throw Error when memory runs out.
  virtual Buffer allocate(std::size_t bytes) = 0;
  virtual Weight load(const WeightSource& source) = 0;

  virtual Buffer upload(std::span<const float> values) = 0;
  virtual void download(const float* values, std::span<float> out) = 0;

  // Sets scratch memory aside, so that no operation allocates. Call it before any of them.
  virtual void reserve(const Workload& workload) = 0;

  virtual void run(const Embed& op) = 0;
  virtual void run(const Gather& op) = 0;
  virtual void run(const Linear& op) = 0;
  virtual void run(const Rotations& op) = 0;
  virtual void run(const Attention& op) = 0;
  virtual void run(const Choose& op) = 0;
};

}  // namespace sluice::kernels
