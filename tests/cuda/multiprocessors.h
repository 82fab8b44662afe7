#pragma once

#include <string>

#include "kernels/cuda/runtime/traits.h"
#include "tests/gpusim/gpusim.h"

namespace sluice::test {

inline constexpr int kH100Multiprocessors = 132;

// While it lives, the simulator has so many SMs. A real GPU keeps its own.
class Multiprocessors {
 public:
  explicit Multiprocessors(int count) { set(count); }
  ~Multiprocessors() { set(before_); }

 private:
  static void set(int count) {
    if (gpusim() != nullptr) gpusim()->configure("sms", std::to_string(count).c_str());
  }

  int before_ = kernels::cuda::read_traits().multiprocessors;
};

}  // namespace sluice::test
