#include "kernels/cuda/linear/recording.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/types.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kLineValues = 8;  // narrow ones in 16 bytes, to which an operand's rows are aligned

bool is_aligned(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0; }

MatrixRef ref_of(const Matrix& matrix, int first_col, int cols) {
  void* data = static_cast<std::byte*>(matrix.data) + first_col * size_of(matrix.type);
  return {data, cols, matrix.cols, matrix.type,
          is_aligned(data) && cols % kQuad == 0 && matrix.cols % kQuad == 0};
}

MatrixRef ref_of(const Matrix& matrix) { return ref_of(matrix, 0, matrix.cols); }

struct LibraryCall {
  CublasLt* library;
  CublasLt::Product product;
};

void enqueue(const LibraryCall& call, cudaStream_t stream) {
  call.library->multiply(call.product, stream);
}

}  // namespace

LinearScratch LinearScratch::of(const Workload& workload) {
  constexpr std::size_t kMaxSumsBytes = 256 << 20;  // larger products go a few rows at a time
  // A quantized operand's row is padded to a slice, and may have a factor and padded outliers.
  constexpr std::size_t kOperandExtraBytes = 192;
  const int rows = std::max(workload.rows, workload.logit_rows);
  const std::size_t operand = round_up(row_bucket(rows), kOperandRowMultiple) *
                              (std::size_t{2} * workload.linear_inputs + kOperandExtraBytes);
  const auto sums = [&](int count, int features, std::size_t size) {
    if (count <= kMaxRowsWithoutLibrary) return std::size_t{0};
    return size * row_bucket(count) * round_up(features, kLineValues);
  };
  return {.operand_bytes = round_up<std::size_t>(operand, 256),
          .sums_bytes =
              std::min(kMaxSumsBytes, std::max(sums(workload.rows, workload.linear_outputs, 2),
                                               sums(workload.logit_rows, workload.vocab_size, 4)))};
}

dim3 grid_of(const GemmPlan& plan) {
  // Blocks that run together share this many row tiles, which stay in L2 as the weight goes by.
  constexpr int kBandTiles = 16;
  SLUICE_CHECK(!plan.split || plan.tiles() <= Step::kCounters);
  const int bands = plan.split ? 1 : ceil_div(plan.row_tiles, kBandTiles);
  const dim3 blocks(ceil_div(plan.row_tiles, bands), plan.feature_tiles,
                    plan.split ? plan.segments : bands);
  return blocks;
}

Recording::Recording(Step& step, const Linear& op, const LinearScratch& scratch, CublasLt* library)
    : step_(step), op_(op), scratch_(scratch), library_(library), rows_(step.rows(op.in.rows)) {
  const WeightShape& shape = op.weight->shape;
  SLUICE_CHECK(op.in.cols == shape.cols && op.in.rows == op.out.rows);
  SLUICE_CHECK(op.first_output >= 0 && op.first_output + shape.outputs() <= op.out.cols);
  SLUICE_CHECK(op.in.type == DType::kF32 || (op.in.type == shape.type && !op.norm));
  SLUICE_CHECK(op.out.type == DType::kF32 || (op.out.type == shape.type && !op.accumulate));
  SLUICE_CHECK(step.scratch().size() >= kWorkspaceBytes);
}

GemmProblem Recording::problem() const {
  return {op_.weight->shape, rows_.bucket, step_.traits().multiprocessors,
          library_ != nullptr && !step_.kind().exact};
}

std::span<std::byte> Recording::operand_memory() const {
  return {workspace() + kWorkspaceBytes, scratch_.operand_bytes};
}

float* Recording::partials(const GemmPlan& plan) const {
  return plan.split ? reinterpret_cast<float*>(workspace()) : nullptr;
}

MatrixRef Recording::input() const {
  MatrixRef in = ref_of(op_.in);
  if (op_.norm)
    in.aligned = in.aligned && is_aligned(op_.norm->scale) && is_aligned(op_.norm->bias);
  return in;
}

Epilogue Recording::epilogue() const {
  const Weight& weight = *op_.weight;
  return {ref_of(op_.out, op_.first_output, weight.shape.outputs()), weight.bias.data<float>(),
          op_.activation, weight.shape.gated, op_.accumulate};
}

int Recording::narrow_cols() const { return round_up(op_.in.cols, kLineValues); }

Matrix Recording::narrow_input(bool whole_bucket) {
  const Matrix& in = op_.in;
  if (in.type != DType::kF32 && in.cols == narrow_cols() && is_aligned(in.data) && !whole_bucket) {
    return in;
  }
  const Matrix copy{operand_memory().data(), rows_.bucket, narrow_cols(), op_.weight->shape.type};
  SLUICE_CHECK(copy.rows * copy.row_bytes() <= scratch_.operand_bytes);
  if (op_.norm) {
    normalize(*op_.norm, copy);
  } else {
    finish({ref_of(in), rows_.count, 0, copy.cols, {.out = ref_of(copy)}}, copy.rows);
  }
  return copy;
}

bool Recording::use_library(const CublasLt::Shape& shape, FunctionRef<const void*()> prepare,
                            std::optional<Finish> finish) {
  const Matrix sums = finish ? Matrix{operand_memory().data() + scratch_.operand_bytes, shape.rows,
                                      shape.features, shape.out_type}
                             : op_.out;
  const int room = finish ? static_cast<int>(scratch_.sums_bytes / sums.row_bytes()) : shape.rows;
  if (room == 0) return false;
  const int most = ceil_div(shape.rows, ceil_div(shape.rows, room));
  const auto piece_from = [&](int first) {
    CublasLt::Shape piece = shape;
    piece.rows = std::min(most, shape.rows - first);
    return piece;
  };
  for (int first = 0; first < shape.rows; first += most) {
    if (!library_->supports(piece_from(first))) return false;
  }

  const auto* in = static_cast<const std::byte*>(prepare());
  const std::size_t in_row_bytes = shape.cols * (shape.is_e4m3 ? 1 : size_of(shape.type));
  for (int first = 0; first < shape.rows; first += most) {
    const CublasLt::Shape piece = piece_from(first);
    step_.call<enqueue>(LibraryCall{library_,
                                    {.shape = piece,
                                     .weight = op_.weight->data.data(),
                                     .in = in + first * in_row_bytes,
                                     .out = sums.data,
                                     .workspace = workspace(),
                                     .accumulate = !finish && op_.accumulate}});
    if (finish) (*finish)({ref_of(sums), rows_.count, first, sums.cols, epilogue()}, piece.rows);
  }
  return true;
}

void Recording::finish(const FinishParams& params, int rows) {
  const dim3 blocks(rows, ceil_div(params.features, kFinishThreads * kQuad));
  step_.launch(finish_kernel(), {blocks, kFinishThreads}, params);
}

void Recording::normalize(const Norm& norm, const Matrix& out) {
  if (out.cols > kMaxNormCols) {
    throw Error("a hidden size of {} is more than the {} that the CUDA kernels can normalize",
                op_.in.cols, kMaxNormCols);
  }
  const int threads = round_up(ceil_div(out.cols, kNormQuads * kQuad), 32);
  step_.launch(norm_kernel(), {dim3(out.rows), threads},
               {input(), ref_of(out), rows_.count, norm, 1 / static_cast<float>(op_.in.cols)});
}

}  // namespace sluice::kernels::cuda
