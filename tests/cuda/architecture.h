#pragma once

#include <string>

#include "kernels/cuda/runtime/traits.h"
#include "tests/gpusim/gpusim.h"

namespace sluice::test {

// While it lives, the simulator is such a GPU. A real one stays what it is.
class Architecture {
 public:
  explicit Architecture(int number) { set(number); }
  ~Architecture() { set(before_); }

 private:
  static void set(int number) {
    if (gpusim() == nullptr) return;
    gpusim()->configure("arch",
                        ("sm_" + std::to_string(number) + (number >= 90 ? "a" : "")).c_str());
  }

  int before_ = kernels::cuda::read_traits().architecture;
};

}  // namespace sluice::test
