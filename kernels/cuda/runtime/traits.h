#pragma once

#include <cstdint>
#include <string>

#include "kernels/cuda/tuning.h"

namespace sluice::kernels::cuda {

// What the choice of kernels may depend on. Plain data, so that tests can describe any GPU.
struct Traits {
  std::string name;
  int architecture = 0;  // 80 for sm_80
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  // with the opt-in
  int shared_bytes_per_multiprocessor = 0;
  int l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  Tuning tuning;

  bool uses_wgmma() const { return architecture == 90 && !tuning.portable; }
  // In decode steps; see primitives/overlap.cuh.
  bool overlaps_kernels() const { return architecture >= 90 && !tuning.portable; }
};

// Of the calling thread's GPU.
Traits read_traits();

}  // namespace sluice::kernels::cuda
