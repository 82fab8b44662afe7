// What the launches of a Linear have in common, whatever the format of its weight.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/function_ref.h"
#include "kernels/cuda/linear/cublaslt.h"
#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

// How the scratch memory is divided: the workspace, the operand, then the sums.
struct LinearScratch {
  std::size_t operand_bytes;  // a normed, converted or quantized copy of the input
  std::size_t sums_bytes;     // cuBLASLt's product, while it awaits the epilogue

  static LinearScratch of(const Workload& workload);
};

// There is room for the operand's rows in such multiples, which keeps each of its parts aligned.
inline constexpr int kOperandRowMultiple = 8;

// See GemmParams.
dim3 grid_of(const GemmPlan& plan);

class Recording {
 public:
  // `op` has at least one row. `library` may be null.
  Recording(Step& step, const Linear& op, const LinearScratch& scratch, CublasLt* library);

  Step& step() const { return step_; }
  const Linear& op() const { return op_; }
  const Rows& rows() const { return rows_; }
  GemmProblem problem() const;

  std::byte* workspace() const { return step_.scratch().data(); }
  std::span<std::byte> operand_memory() const;
  float* partials(const GemmPlan& plan) const;

  MatrixRef input() const;  // `aligned` vouches for the norm's vectors too
  Epilogue epilogue() const;

  // The input as 16-bit tensor cores take it: normed, narrow, and in rows of narrow_cols(). With
  // `whole_bucket`, the rows beyond the count may be read.
  Matrix narrow_input(bool whole_bucket);
  int narrow_cols() const;

  // Records nothing and returns false if the library or the scratch memory cannot take a product of
  // `shape`. Otherwise `prepare` records what makes the input, and returns it. The sums go to the
  // output if there is no `finish`, and else to scratch memory, so many rows at a time.
  using Finish = FunctionRef<void(const FinishParams& params, int rows)>;
  bool use_library(const CublasLt::Shape& shape, FunctionRef<const void*()> prepare,
                   std::optional<Finish> finish);

  void finish(const FinishParams& params, int rows);

 private:
  void normalize(const Norm& norm, const Matrix& out);

  Step& step_;
  const Linear& op_;
  LinearScratch scratch_;
  CublasLt* library_;
  Rows rows_;
};

}  // namespace sluice::kernels::cuda
