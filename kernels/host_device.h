#pragma once

#include "kernels/device.h"

namespace sluice::kernels {

// What devices that compute in host memory have in common.
class HostDevice : public Device {
 public:
  std::int64_t free_memory() const override;
  Profile profile() const override;
  DType activation_type(DType /*weights*/) const override { return DType::kF32; }
  std::int64_t reserved_bytes(const Workload& /*workload*/) const override { return 0; }

  // Zeroed and aligned to a cache line. Large buffers take up memory only as they are touched.
  Buffer allocate(std::size_t bytes) override;
  void write(void* to, std::span<const std::byte> bytes) override;
  void read(const void* from, std::span<std::byte> out) override;

  // Operations are exact, and complete when run() returns.
  void begin(StepKind /*kind*/) override {}
  void finish() override {}
  std::uint64_t heartbeat() const override { return 0; }
};

}  // namespace sluice::kernels
