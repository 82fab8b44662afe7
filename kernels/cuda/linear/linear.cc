#include "kernels/cuda/linear/linear.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/linear/layout.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kLineValues = 8;  // narrow ones in 16 bytes, to which an operand's rows are aligned
constexpr int kMaxGridHeight = 65535;
constexpr int kMaxWeightCols = 1 << 20;  // keeps a tile's offsets within 32 bits

bool is_aligned(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0; }

MatrixRef ref_of(const Matrix& matrix) {
  return {matrix.data, matrix.cols, matrix.type,
          is_aligned(matrix.data) && matrix.cols % kQuad == 0};
}

LinearRunner::Scratch scratch_for(const Workload& workload) {
  constexpr std::size_t kMaxSumsBytes = 256 << 20;  // larger products go a few rows at a time
  const auto bytes = [](int rows, int cols, std::size_t size) {
    return rows > 0 ? size * row_bucket(rows) * round_up(cols, kLineValues) : 0;
  };
  const int rows = std::max(workload.rows, workload.logit_rows);
  const auto sums = [&](int count, int features, std::size_t size) {
    return count > kMaxRowsWithoutLibrary ? bytes(count, features, size) : 0;
  };
  return {.operand_bytes = round_up<std::size_t>(bytes(rows, workload.linear_inputs, 2), 256),
          .sums_bytes =
              std::min(kMaxSumsBytes, std::max(sums(workload.rows, workload.linear_outputs, 2),
                                               sums(workload.logit_rows, workload.vocab_size, 4)))};
}

struct LibraryCall {
  CublasLt* library;
  CublasLt::Product product;
};

void enqueue(const LibraryCall& call, cudaStream_t stream) {
  call.library->multiply(call.product, stream);
}

// The launches of one Linear.
class Recording {
 public:
  Recording(Step& step, const Linear& op, const LinearRunner::Scratch& scratch)
      : step_(step),
        op_(op),
        scratch_(scratch),
        layout_{op.weight->shape},
        rows_(step.rows(op.in.rows)),
        cols_(round_up(op.in.cols, kLineValues)) {}

  GemmProblem problem(int multiprocessors, bool library_allowed) const {
    return {layout_.shape, rows_.bucket, multiprocessors, library_allowed};
  }

  void use_own_kernel(const GemmPlan& plan) {
    // Blocks that run together share this many row tiles, which stay in L2 as the weight goes by.
    constexpr int kBandTiles = 16;
    SLUICE_CHECK(!plan.split || plan.tiles() <= Step::kCounters);
    const int bands = plan.split ? 1 : ceil_div(plan.row_tiles, kBandTiles);
    const dim3 blocks(ceil_div(plan.row_tiles, bands), plan.feature_tiles,
                      plan.split ? plan.segments : bands);
    const void* in = operand(/*whole_bucket=*/false);
    const auto [kernel, shared_bytes] = dense_gemm(layout_.shape.type, plan.tile);
    step_.launch(kernel, {blocks, kTiles[plan.tile].threads(), shared_bytes},
                 {.weight = {op_.weight->data.data<std::uint16_t>(), layout_.pitch()},
                  .in = static_cast<const std::uint16_t*>(in),
                  .rows = rows_.count,
                  .cols = cols_,
                  .features = layout_.features(),
                  .slices = layout_.slices(),
                  .segments = plan.segments,
                  .partials = plan.split ? reinterpret_cast<float*>(workspace()) : nullptr,
                  .arrivals = step_.counters(),
                  .epilogue = epilogue()});
  }

  // Records nothing and returns false if the library or the scratch memory cannot take the product.
  //
  // The library cannot read a row count from the device. So in a decode step it multiplies a whole
  // bucket, and may see only scratch memory, where the rows beyond the count do no harm.
  bool use_library(CublasLt& library) {
    const bool whole_bucket = step_.kind().decode;
    const bool direct = !whole_bucket && op_.weight->bias.size() == 0 &&
                        op_.activation == Activation::kNone && op_.out.cols == layout_.features() &&
                        !layout_.shape.gated && is_aligned(op_.out.data);
    const Matrix sums =
        direct ? op_.out : Matrix{sums_memory(), rows_.bucket, layout_.features(), op_.out.type};
    const int room = direct ? sums.rows : static_cast<int>(scratch_.sums_bytes / sums.row_bytes());
    if (room == 0) return false;
    const int piece = ceil_div(sums.rows, ceil_div(sums.rows, room));
    const auto shape_from = [&](int first) {
      return CublasLt::Shape{layout_.shape.type, sums.type, std::min(piece, sums.rows - first),
                             sums.cols,          cols_,     layout_.pitch()};
    };
    for (int first = 0; first < sums.rows; first += piece) {
      if (!library.supports(shape_from(first))) return false;
    }

    const Matrix in{operand(whole_bucket), sums.rows, cols_, layout_.shape.type};
    for (int first = 0; first < sums.rows; first += piece) {
      const CublasLt::Shape shape = shape_from(first);
      step_.call<enqueue>(LibraryCall{&library,
                                      {.shape = shape,
                                       .weight = op_.weight->data.data(),
                                       .in = in.slice(first, shape.rows).data,
                                       .out = sums.data,
                                       .workspace = workspace(),
                                       .accumulate = direct && op_.accumulate}});
      if (!direct) finish(sums.slice(0, shape.rows), first, epilogue());
    }
    return true;
  }

 private:
  std::byte* workspace() const { return step_.scratch().data(); }
  std::byte* operand_memory() const { return workspace() + kWorkspaceBytes; }
  std::byte* sums_memory() const { return operand_memory() + scratch_.operand_bytes; }

  Epilogue epilogue() const {
    return {ref_of(op_.out), op_.weight->bias.data<float>(), op_.activation, layout_.shape.gated,
            op_.accumulate};
  }

  // The input as tensor cores take it: normed, narrow, and in aligned rows of cols_.
  void* operand(bool whole_bucket) {
    const Matrix& in = op_.in;
    if (in.type != DType::kF32 && in.cols == cols_ && is_aligned(in.data) && !whole_bucket) {
      return in.data;
    }
    const Matrix copy{operand_memory(), rows_.bucket, cols_, layout_.shape.type};
    SLUICE_CHECK(copy.rows * copy.row_bytes() <= scratch_.operand_bytes);
    if (op_.norm) {
      normalize(*op_.norm, copy);
    } else {
      finish({in.data, rows_.bucket, in.cols, in.type}, 0, {.out = ref_of(copy)});
    }
    return copy.data;
  }

  void normalize(const Norm& norm, const Matrix& out) {
    if (out.cols > kMaxNormCols) {
      throw Error("a hidden size of {} is more than the {} that the CUDA kernels can normalize",
                  op_.in.cols, kMaxNormCols);
    }
    MatrixRef in = ref_of(op_.in);
    in.aligned = in.aligned && is_aligned(norm.scale) && is_aligned(norm.bias);
    const int threads = round_up(ceil_div(out.cols, kNormQuads * kQuad), 32);
    step_.launch(norm_kernel(), {dim3(out.rows), threads},
                 {in, ref_of(out), rows_.count, norm, 1 / static_cast<float>(in.cols)});
  }

  void finish(const Matrix& sums, int first_row, const Epilogue& how) {
    const int features = round_up(sums.cols, kLineValues);
    const dim3 blocks(sums.rows, ceil_div(features, kFinishThreads * kQuad));
    step_.launch(finish_kernel(), {blocks, kFinishThreads},
                 {ref_of(sums), rows_.count, first_row, features, how});
  }

  Step& step_;
  const Linear& op_;
  LinearRunner::Scratch scratch_;
  WeightLayout layout_;
  Rows rows_;
  int cols_;
};

}  // namespace

Weight load_weight(const WeightSource& source, Uploader& uploader) {
  const WeightShape& shape = source.shape;
  SLUICE_CHECK(shape.type != DType::kF32 && shape.rows > 0 && shape.cols > 0);
  constexpr int kMaxWeightRows = kMaxGridHeight * kTiles.front().features;
  if (shape.rows > kMaxWeightRows || shape.cols > kMaxWeightCols) {
    throw Error("a weight of {}x{} is more than the {}x{} that the CUDA kernels can multiply",
                shape.rows, shape.cols, kMaxWeightRows, kMaxWeightCols);
  }

  const WeightLayout layout{shape};
  const auto fill = [&](std::size_t offset, std::span<std::byte> out) {
    pack_features(source, static_cast<int>(offset / layout.feature_bytes()), out);
  };
  Weight weight{shape, uploader.upload(layout.bytes(), 2 * layout.feature_bytes(), fill)};
  const std::vector<float> bias = pack_bias(source);
  if (!bias.empty()) weight.bias = uploader.upload(std::as_bytes(std::span(bias)));
  return weight;
}

Needs LinearRunner::needs(const Traits& /*traits*/, const Workload& workload) {
  if (workload.linear_inputs == 0) return {};
  const Scratch scratch = scratch_for(workload);
  return {.scratch_bytes = kWorkspaceBytes + scratch.operand_bytes + scratch.sums_bytes,
          .staged_bytes = 16};
}

LinearRunner::LinearRunner(const Traits& traits, const Workload& workload, const char* library_file)
    : multiprocessors_(traits.multiprocessors), scratch_(scratch_for(workload)) {
  if (scratch_.sums_bytes > 0) library_ = CublasLt::open(library_file);
}

void LinearRunner::record(Step& step, const Linear& op) {
  const WeightShape& shape = op.weight->shape;
  SLUICE_CHECK(op.in.cols == shape.cols && op.out.cols == shape.outputs() &&
               op.in.rows == op.out.rows);
  SLUICE_CHECK(op.in.type == DType::kF32 || (op.in.type == shape.type && !op.norm));
  SLUICE_CHECK(op.out.type == DType::kF32 || (op.out.type == shape.type && !op.accumulate));
  SLUICE_CHECK(step.scratch().size() >= kWorkspaceBytes);

  Recording recording(step, op, scratch_);
  GemmProblem problem = recording.problem(multiprocessors_, library_ && !step.kind().exact);
  if (plan_gemm(problem).library && recording.use_library(*library_)) return;
  problem.library_allowed = false;
  recording.use_own_kernel(plan_gemm(problem));
}

}  // namespace sluice::kernels::cuda
