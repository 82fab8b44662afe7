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

MatrixRef ref_of(const Matrix& matrix);

// There is room for the operand's rows in such multiples, which keeps each of its parts aligned.
inline constexpr int kOperandRowMultiple = 8;

// Enough for any operand of so many rows and columns.
std::size_t operand_bytes_for(int rows, int cols);

// What makes a Linear a grouped product. Its rows are pairs of a token and an expert, in order of
// expert. Earlier launches have put all of this on the device.
struct Grouping {
  const ExpertWeights* experts;
  GemmProblem problem;
  Rows pairs;
  std::span<const Band> bands;  // for the tile that `problem` gets
  const ExpertId* owners;
  const int* sources;  // see Groups
};

// A weight, of which a box is a tile's slice.
struct MappedSlices {
  TensorMap map;
  int box_bytes;
  int count;
};

// Rows of input, of which a slice takes a line.
struct InputLines {
  const std::byte* data;
  int pitch;  // in bytes
  int line_bytes;
};

class Recording {
 public:
  // `op` has at least one row. `library` may be null.
  Recording(Step& step, const Linear& op, const LinearScratch& scratch, CublasLt* library);
  // `op` names the first expert, and its output has a row for each pair.
  Recording(Step& step, const Linear& op, const Grouping& grouping, std::span<std::byte> operand);

  Step& step() const { return step_; }
  const Linear& op() const { return op_; }
  const Rows& rows() const { return rows_; }              // of the input
  const Grouping* grouping() const { return grouping_; }  // or null
  GemmProblem problem() const;

  Grid grid(const GemmPlan& plan, int shared_bytes) const;
  Job job(const GemmPlan& plan) const;

  // For a product by wgmma. That axis is the last of the weight's map.
  MappedAxis experts_axis() const;
  Feed feed(const GemmPlan& plan, const Job& job, const MappedSlices& weight,
            const InputLines& in) const;

  std::byte* workspace() const { return step_.scratch().data(); }
  std::span<std::byte> operand_memory() const { return operand_; }
  // All that follows it, the sums included. A grouped product has none.
  std::span<std::byte> spare_memory() const;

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

  // For a product that use_library() cannot describe.
  CublasLt* library() const { return library_; }
  void multiply(const CublasLt::Product& product);

  void finish(const FinishParams& params, int rows);

 private:
  void check_op() const;
  void normalize(const Norm& norm, const Matrix& out);

  Step& step_;
  const Linear& op_;
  Rows rows_;
  std::span<std::byte> operand_;
  std::span<std::byte> sums_;
  CublasLt* library_ = nullptr;
  const Grouping* grouping_ = nullptr;
};

}  // namespace sluice::kernels::cuda
