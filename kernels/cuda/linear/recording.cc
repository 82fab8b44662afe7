#include "kernels/cuda/linear/recording.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/types.h"
#include "kernels/cuda/linear/layout.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kLineValues = 8;  // narrow ones in 16 bytes, to which an operand's rows are aligned

// Of a weight, which its blocks ask L2 for while the kernel before them ends. That is what an H100
// reads in about three microseconds, and a sixth of its L2.
constexpr std::size_t kEarlyBytes = 8 << 20;

bool is_aligned(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0; }

MatrixRef columns_of(const Matrix& matrix, int first_col, int cols) {
  void* data = static_cast<std::byte*>(matrix.data) + first_col * size_of(matrix.type);
  return {data, cols, matrix.cols, matrix.type,
          is_aligned(data) && cols % kQuad == 0 && matrix.cols % kQuad == 0};
}

// Of a tile's kernel, on the whole GPU.
int resident_blocks(const Traits& traits, const Tile& tile, int shared_bytes) {
  constexpr int kDriverSharedBytes = 1024;  // for each block
  const int room = traits.shared_bytes_per_multiprocessor / (shared_bytes + kDriverSharedBytes);
  return traits.multiprocessors * std::clamp(room, 1, tile.blocks_per_sm);
}

struct LibraryCall {
  CublasLt* library;
  CublasLt::Product product;
};

void enqueue(const LibraryCall& call, cudaStream_t stream) {
  call.library->multiply(call.product, stream);
}

}  // namespace

MatrixRef ref_of(const Matrix& matrix) { return columns_of(matrix, 0, matrix.cols); }

std::size_t operand_bytes_for(int rows, int cols) {
  // A quantized operand's row is padded to a slice, and may have a factor and padded outliers.
  constexpr std::size_t kExtraBytes = 192;
  return round_up<std::size_t>(
      round_up(rows, kOperandRowMultiple) * (std::size_t{2} * cols + kExtraBytes), 256);
}

LinearScratch LinearScratch::of(const Workload& workload) {
  constexpr std::size_t kMaxSumsBytes = 256 << 20;  // larger products go a few rows at a time
  const int rows = std::max(workload.rows, workload.logit_rows);
  const auto sums = [&](int count, int features, std::size_t size) {
    if (count <= kMaxRowsWithoutLibrary) return std::size_t{0};
    return size * row_bucket(count) * round_up(features, kLineValues);
  };
  return {.operand_bytes = operand_bytes_for(row_bucket(rows), workload.linear_inputs),
          .sums_bytes =
              std::min(kMaxSumsBytes, std::max(sums(workload.rows, workload.linear_outputs, 2),
                                               sums(workload.logit_rows, workload.vocab_size, 4)))};
}

Recording::Recording(Step& step, const Linear& op, const LinearScratch& scratch, CublasLt* library)
    : step_(step),
      op_(op),
      rows_(step.rows(op.in.rows)),
      operand_(workspace() + kWorkspaceBytes, scratch.operand_bytes),
      sums_(operand_.data() + operand_.size(), scratch.sums_bytes),
      library_(library) {
  SLUICE_CHECK(op.in.rows == op.out.rows);
  check_op();
}

Recording::Recording(Step& step, const Linear& op, const Grouping& grouping,
                     std::span<std::byte> operand)
    : step_(step),
      op_(op),
      rows_(grouping.sources == nullptr ? grouping.pairs : step.rows(op.in.rows)),
      operand_(operand),
      grouping_(&grouping) {
  check_op();
}

void Recording::check_op() const {
  const WeightShape& shape = op_.weight->shape;
  SLUICE_CHECK(op_.in.cols == shape.cols);
  SLUICE_CHECK(op_.first_output >= 0 && op_.first_output + shape.outputs() <= op_.out.cols);
  SLUICE_CHECK(op_.in.type == DType::kF32 || (op_.in.type == shape.type && !op_.norm));
  SLUICE_CHECK(op_.out.type == DType::kF32 || (op_.out.type == shape.type && !op_.accumulate));
  SLUICE_CHECK(step_.scratch().size() >= kWorkspaceBytes);
}

GemmProblem Recording::problem() const {
  if (grouping_ != nullptr) return grouping_->problem;
  GemmProblem problem = GemmProblem::on(step_.traits(), op_.weight->shape, rows_.bucket);
  problem.library_allowed = library_ != nullptr && !step_.kind().exact;
  return problem;
}

Grid Recording::grid(const GemmPlan& plan, int shared_bytes) const {
  const Tile& tile = plan.shape;
  const int tiles = problem().most_row_tiles(tile) * plan.feature_tiles;
  SLUICE_CHECK(!plan.split || tiles <= Step::kCounters);
  const int depth = plan.split ? plan.segments : 1;
  const int resident = resident_blocks(step_.traits(), tile, shared_bytes);
  if (plan.by_wgmma())
    return {dim3(std::min(resident, tiles * depth)), tile.threads(), shared_bytes};
  if (grouping_ != nullptr) {
    return {dim3(std::clamp(resident / depth, 1, tiles), 1, depth), tile.threads(), shared_bytes};
  }
  const int bands = plan.split ? 1 : ceil_div(plan.row_tiles, kBandTiles);
  return {dim3(ceil_div(plan.row_tiles, bands), plan.feature_tiles, bands * depth), tile.threads(),
          shared_bytes};
}

Job Recording::job(const GemmPlan& plan) const {
  Job job{.rows = rows_.count,
          .features = WeightLayout{op_.weight->shape}.features(),
          .segments = plan.segments,
          .partials = plan.split ? reinterpret_cast<float*>(workspace()) : nullptr,
          .partial_rows = problem().rows,
          .arrivals = step_.counters(),
          .epilogue = epilogue()};
  if (grouping_ == nullptr && step_.overlaps()) {
    const WeightShape& shape = op_.weight->shape;
    const std::size_t slice_bytes =
        ceil_div<std::size_t>(shape.packed_bytes(), WeightLayout{shape}.slices());
    job.early_slices =
        static_cast<int>(kEarlyBytes / (slice_bytes * (plan.split ? plan.segments : 1)));
  }
  if (grouping_ != nullptr) {
    job.groups = {grouping_->bands.data(), static_cast<int>(grouping_->bands.size()),
                  grouping_->sources, experts_axis().stride};
  }
  return job;
}

MappedAxis Recording::experts_axis() const {
  if (grouping_ == nullptr) return {1, round_up<std::size_t>(op_.weight->data.size(), 16), 1};
  const ExpertWeights& experts = *grouping_->experts;
  return {experts.count(), experts.storage.size() / experts.count(), 1};
}

Feed Recording::feed(const GemmPlan& plan, const Job& job, const MappedSlices& weight,
                     const InputLines& in) const {
  Feed feed{.weight = weight.map,
            .in_pitch = in.pitch,
            .box_bytes = weight.box_bytes,
            .slices = weight.count};
  // In a decode step, the map would have to change with the count of rows.
  if (job.groups.sources != nullptr || step_.kind().decode) {
    feed.copied_in = in.data;
    return feed;
  }
  const int rows = problem().rows;
  const std::size_t pitch = in.pitch;
  feed.in = map_tensor(
      in.data,
      {{in.pitch, 1, in.line_bytes}, {rows, pitch, plan.shape.rows}, {1, rows * pitch, 1}});
  feed.box_bytes += plan.shape.rows * in.line_bytes;
  return feed;
}

std::span<std::byte> Recording::spare_memory() const {
  SLUICE_CHECK(grouping_ == nullptr);
  return step_.scratch().subspan(kWorkspaceBytes + operand_.size());
}

MatrixRef Recording::input() const {
  MatrixRef in = ref_of(op_.in);
  if (op_.norm)
    in.aligned = in.aligned && is_aligned(op_.norm->scale) && is_aligned(op_.norm->bias);
  return in;
}

Epilogue Recording::epilogue() const {
  const Weight& weight = *op_.weight;
  return {.out = columns_of(op_.out, op_.first_output, weight.shape.outputs()),
          .bias = weight.bias.data<float>(),
          .activation = op_.activation,
          .gated = weight.shape.gated,
          .accumulate = op_.accumulate,
          .scale = op_.scale,
          .row_scales = op_.row_scales};
}

int Recording::narrow_cols() const { return round_up(op_.in.cols, kLineValues); }

Matrix Recording::narrow_input(bool whole_bucket) {
  const Matrix& in = op_.in;
  if (in.type != DType::kF32 && in.cols == narrow_cols() && is_aligned(in.data) && !whole_bucket) {
    return in;
  }
  const Matrix copy{operand_.data(), rows_.bucket, narrow_cols(), op_.weight->shape.type};
  SLUICE_CHECK(copy.rows * copy.row_bytes() <= operand_.size());
  if (op_.norm) {
    normalize(*op_.norm, copy);
  } else {
    finish({ref_of(in), rows_.count, 0, copy.cols, {.out = ref_of(copy)}}, copy.rows);
  }
  return copy;
}

bool Recording::use_library(const CublasLt::Shape& shape, FunctionRef<const void*()> prepare,
                            std::optional<Finish> finish) {
  const Matrix sums =
      finish ? Matrix{sums_.data(), shape.rows, shape.features, shape.out_type} : op_.out;
  const int room = finish ? static_cast<int>(sums_.size() / sums.row_bytes()) : shape.rows;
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
  const std::size_t in_row_bytes =
      shape.cols * (shape.codes == CublasLt::Codes::kE4M3 ? 1 : size_of(shape.type));
  for (int first = 0; first < shape.rows; first += most) {
    const CublasLt::Shape piece = piece_from(first);
    multiply({.shape = piece,
              .weight = op_.weight->data.data(),
              .in = in + first * in_row_bytes,
              .out = sums.data,
              .workspace = workspace(),
              .accumulate = !finish && op_.accumulate,
              .scale = finish ? 1 : op_.scale});
    if (finish) (*finish)({ref_of(sums), rows_.count, first, sums.cols, epilogue()}, piece.rows);
  }
  return true;
}

void Recording::multiply(const CublasLt::Product& product) {
  step_.call<enqueue>(LibraryCall{library_, product});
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
