#include "kernels/cuda/linear/linear.h"

#include <cstdint>

#include "base/error.h"
#include "kernels/cuda/linear/layout.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kSliceBytes = 2 * kSliceCols;

MappedSlices mapped_slices(const Recording& linear) {
  const Weight& weight = *linear.op().weight;
  const WeightLayout layout{weight.shape};
  return {map_tensor(weight.data.data(),
                     {{layout.slices() * kSliceBytes, 1, kSliceBytes},
                      {layout.features(), layout.feature_bytes(), kWgmmaTile.features},
                      linear.experts_axis()}),
          kWgmmaTile.features * kSliceBytes, layout.slices()};
}

void use_own_kernel(Recording& linear, const GemmPlan& plan) {
  const Weight& weight = *linear.op().weight;
  const WeightLayout layout{weight.shape};
  const Matrix in = linear.narrow_input(/*whole_bucket=*/false);
  const GemmParams<DenseWeight> params{
      .weight = {weight.data.data<std::uint16_t>(), layout.pitch()},
      .in = static_cast<const std::uint16_t*>(in.data),
      .cols = in.cols,
      .slices = layout.slices(),
      .job = linear.job(plan)};
  if (plan.by_wgmma()) {
    const auto [kernel, shared_bytes] = dense_wgmma(weight.shape.type);
    const InputLines lines{static_cast<const std::byte*>(in.data), 2 * in.cols, kSliceBytes};
    linear.step().launch(kernel, linear.grid(plan, shared_bytes),
                         {linear.feed(plan, params.job, mapped_slices(linear), lines), params});
  } else {
    const auto [kernel, shared_bytes] = dense_gemm(weight.shape.type, plan.tile);
    linear.step().launch(kernel, linear.grid(plan, shared_bytes), params);
  }
}

// The library cannot read a row count from the device. So in a decode step it multiplies a whole
// bucket, and may see only scratch memory, where the rows beyond the count do no harm.
bool use_library(Recording& linear) {
  const Linear& op = linear.op();
  const WeightLayout layout{op.weight->shape};
  const bool whole_bucket = linear.step().kind().decode;
  const MatrixRef out = linear.epilogue().out;
  const bool direct = !whole_bucket && op.weight->bias.size() == 0 && op.row_scales == nullptr &&
                      op.activation == Activation::kNone && out.cols == layout.features() &&
                      out.pitch == out.cols && !layout.shape.gated && out.aligned;
  const auto prepare = [&]() -> const void* { return linear.narrow_input(whole_bucket).data; };
  const auto finish = [&](const FinishParams& params, int rows) { linear.finish(params, rows); };
  return linear.use_library({layout.shape.type, op.out.type, linear.rows().bucket,
                             layout.features(), linear.narrow_cols(), layout.pitch()},
                            prepare,
                            direct ? std::nullopt : std::optional<Recording::Finish>(finish));
}

}  // namespace

void check_size(const WeightShape& shape, int tile_features, int most_cols) {
  constexpr int kMaxGridHeight = 65535;
  SLUICE_CHECK(shape.type != DType::kF32 && shape.rows > 0 && shape.cols > 0);
  const int most_rows = kMaxGridHeight * tile_features;
  if (shape.rows > most_rows || shape.cols > most_cols) {
    throw Error("a weight of {}x{} is more than the {}x{} that the CUDA kernels can multiply",
                shape.rows, shape.cols, most_rows, most_cols);
  }
}

std::size_t dense_bytes(const WeightShape& shape) {
  constexpr int kMaxWeightCols = 1 << 20;  // keeps a tile's offsets within 32 bits
  check_size(shape, kTiles.front().features, kMaxWeightCols);
  return WeightLayout{shape}.bytes();
}

void send_dense(const WeightSource& source, std::byte* to, Uploader& uploader) {
  const WeightLayout layout{source.shape};
  const auto fill = [&](std::size_t offset, std::span<std::byte> out) {
    pack_features(source, static_cast<int>(offset / layout.feature_bytes()), out);
  };
  uploader.send({to, layout.bytes()}, 2 * layout.feature_bytes(), fill);
}

Needs LinearRunner::needs(const Traits& /*traits*/, const Workload& workload) {
  if (workload.linear_inputs == 0) return {};
  const LinearScratch scratch = LinearScratch::of(workload);
  return {.scratch_bytes = kWorkspaceBytes + scratch.operand_bytes + scratch.sums_bytes,
          .staged_bytes = 16};
}

LinearRunner::LinearRunner(const Workload& workload, const char* library_file)
    : scratch_(LinearScratch::of(workload)) {
  if (scratch_.sums_bytes > 0) library_ = CublasLt::open(library_file);
}

void record_dense(Recording linear) {
  GemmProblem problem = linear.problem();
  if (plan_gemm(problem).library && use_library(linear)) return;
  problem.library_allowed = false;
  use_own_kernel(linear, plan_gemm(problem));
}

}  // namespace sluice::kernels::cuda
