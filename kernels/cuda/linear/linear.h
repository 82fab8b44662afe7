#pragma once

#include <cstddef>
#include <memory>

#include "kernels/cuda/linear/cublaslt.h"
#include "kernels/cuda/runtime/step.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// `source` is bf16 or f16. Throws Error for a shape that the kernels cannot take.
Weight load_weight(const WeightSource& source, Uploader& uploader);

class LinearRunner {
 public:
  static Needs needs(const Traits& traits, const Workload& workload);

  // Opens cuBLASLt if the workload has products large enough for it.
  LinearRunner(const Traits& traits, const Workload& workload,
               const char* library_file = CublasLt::kFile);

  // `op` has at least one row.
  void record(Step& step, const Linear& op);

  // How the scratch memory is divided: the workspace, the operand, then the sums.
  struct Scratch {
    std::size_t operand_bytes;  // a normed or converted copy of the input
    std::size_t sums_bytes;     // cuBLASLt's product, while it awaits the epilogue
  };

 private:
  int multiprocessors_;
  Scratch scratch_;
  std::unique_ptr<CublasLt> library_;
};

}  // namespace sluice::kernels::cuda
