// What the tests of the CUDA back end share. Each runs under gpusim-run or, bare, on a real GPU.
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/harness/check.h"
#include "kernels/harness/random.h"
#include "kernels/harness/tensor.h"
#include "tests/gpusim/gpusim.h"
#include "tests/support/catch.h"

namespace sluice::test {

// For a test that reads the simulator's counts or injects faults, which starts with
//
//   if (skipped_on_hardware()) return;
inline bool skipped_on_hardware() {
  if (gpusim() != nullptr) return false;
  WARN("skipped: this test needs the simulator");
  return true;
}

// Fails with the harness's account of what went wrong.
inline void expect_pass(const kernels::harness::Verdict& verdict) {
  INFO(verdict.failure);
  CHECK(verdict.failure.empty());
}

}  // namespace sluice::test
