#pragma once

#include "kernels/device.h"

namespace sluice::kernels {

// What devices that compute in host memory have in common.
class HostDevice : public Device {
 public:
  std::int64_t free_memory() const override;

  // Zeroed and aligned to a cache line. Large buffers take up memory only as they are touched.
  Buffer allocate(std::size_t bytes) override;
  Buffer upload(std::span<const float> values) override;
  void download(const float* values, std::span<float> out) override;
};

}  // namespace sluice::kernels
