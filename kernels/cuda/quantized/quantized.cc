#include "kernels/cuda/quantized/quantized.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/quantized/bands.h"
#include "kernels/cuda/quantized/dispatch.h"
#include "kernels/cuda/quantized/pack.h"
#include "kernels/cuda/quantized/tile.h"
#include "kernels/cuda/rows/rows.h"

namespace sluice::kernels::cuda {
namespace {

QuantizedWeight view_of(const Weight& weight, const MethodChoice& choice) {
  return {panel_layout(weight.shape, choice), weight.data.data(), weight.shape.type};
}

QuantizedGemm gemm_for(const WeightShape& shape, Method method, int tile) {
  switch (method) {
    case Method::kDecoded: return decoded_gemm(shape.type, shape.quantization->code, tile);
    case Method::kInt8: return int8_gemm(tile);
    case Method::kInt4: return int4_gemm(tile);
    case Method::kFp8: return fp8_gemm(tile);
    default: return block_scaled_gemm(method, tile);
  }
}

// The launches of one Linear.
class QuantizedRecording {
 public:
  explicit QuantizedRecording(Recording& linear)
      : linear_(linear),
        op_(linear.op()),
        grouping_(linear.grouping()),
        shape_(op_.weight->shape),
        format_(*shape_.quantization),
        choice_(choose_method(shape_, linear.step().traits().architecture)),
        weight_(view_of(*op_.weight, choice_)) {}

  void record() {
    GemmProblem problem = linear_.problem();
    if (plan_quantized(problem, choice_).library && use_library()) return;
    if (problem.library_allowed && problem.rows >= kMinRepackedRows && use_bands()) return;
    problem.library_allowed = false;
    use_own_kernel(plan_quantized(problem, choice_));
  }

 private:
  void use_own_kernel(const GemmPlan& plan) {
    QuantizedGemmParams params{weight_, operand(choice_.method), Divider::by(choice_.period),
                               linear_.job(plan)};
    if (prepares_pairs()) params.job.groups.sources = nullptr;  // they have been gathered
    if (plan.by_wgmma()) return use_wgmma(plan, params);
    const auto [kernel, least_shared_bytes] = gemm_for(shape_, choice_.method, plan.tile);
    const int shared_bytes = std::max(least_shared_bytes, ring_bytes(plan.shape, weight_.layout));
    linear_.step().launch(kernel, linear_.grid(plan, shared_bytes), params);
  }

  void use_wgmma(const GemmPlan& plan, const QuantizedGemmParams& params) {
    const auto [kernel, shared_bytes] =
        choice_.method == Method::kFp8 ? fp8_wgmma() : decoded_wgmma(shape_.type, format_.code);
    const InputLines in{params.in.codes, params.in.pitch,
                        input_line_bytes(weight_.layout.operand_bits)};
    linear_.step().launch(kernel, linear_.grid(plan, shared_bytes),
                          {linear_.feed(plan, params.job, mapped_codes(), in), params});
  }

  // A line of FP8 is one feature's, and is swizzled for the tensor cores. Codes that are decoded
  // are adjacent, and arrive as they lie in the longest lines that there are.
  MappedSlices mapped_codes() const {
    const PanelLayout& layout = weight_.layout;
    const bool is_fp8 = choice_.method == Method::kFp8;
    const int line_bytes = is_fp8 ? PanelLayout::kLineBytes : 256;
    const int lines = layout.slice_bytes() / line_bytes;
    const std::size_t line_stride = is_fp8 ? layout.line_stride : line_bytes;
    const std::size_t slice_stride = layout.slice_stride;
    return {map_tensor(weight_.data, {{line_bytes, 1, line_bytes},
                                      {lines, line_stride, lines},
                                      {layout.slices, slice_stride, 1},
                                      {layout.panels, layout.panel_bytes(), kTilePanels},
                                      linear_.experts_axis()}),
            kTilePanels * layout.slice_bytes(), layout.slices};
  }

  // Both operands have their columns in fragment order, which changes no product. The sums of bare
  // codes can be too large for f16.
  bool use_library() {
    const int cols = weight_.layout.slices * kSliceCols;
    const CublasLt::Shape shape{
        .type = shape_.type,
        .out_type = op_.out.type == DType::kBF16 ? DType::kBF16 : DType::kF32,
        .rows = linear_.rows().bucket,
        .features = WeightLayout{shape_}.features(),
        .cols = cols,
        .weight_pitch = cols,
        .codes = CublasLt::Codes::kE4M3};
    Operand in{};
    const auto prepare = [&]() -> const void* {
      in = operand(choice_.method);
      return in.codes;
    };
    const auto rescale = [&](const FinishParams& finish, int rows) {
      const dim3 blocks(ceil_div(rows, kRescaleRows),
                        ceil_div(finish.features, kFinishThreads * kQuad));
      linear_.step().launch(rescale_kernel(), {blocks, kFinishThreads},
                            {finish, rows, weight_, in.factors});
    };
    return linear_.use_library(shape, prepare, rescale);
  }

  bool use_bands() {
    const auto method = repacked_method(shape_, linear_.step().traits().architecture);
    return method && multiply_in_bands(linear_, weight_, [&] { return operand(*method); });
  }

  // Whether the operand has a row for each pair of a grouped product, and not for each of the
  // input.
  bool prepares_pairs() const { return grouping_ != nullptr && !grouping_->experts->share_inputs; }
  const Rows& operand_rows() const { return prepares_pairs() ? grouping_->pairs : linear_.rows(); }

  RowRules row_rules() const {
    if (!prepares_pairs()) return {};
    return {grouping_->experts->directory.data<InputRules>(), grouping_->owners,
            grouping_->sources};
  }

  Operand operand(Method method) {
    const Weight& weight = *op_.weight;
    const bool transformed = weight.input_order.size() > 0 || weight.input_scales.size() > 0 ||
                             weight.input_signs.size() > 0 || format_.rotation > 0 ||
                             prepares_pairs();
    if (!transformed && !format_.activations && format_.outliers == 0) {
      const Matrix plain = linear_.narrow_input(/*whole_bucket=*/false);
      return {.codes = static_cast<std::byte*>(plain.data),
              .pitch = static_cast<int>(plain.row_bytes())};
    }
    const Operand out = place_operand(operand_bits(method));
    prepare(method, out);
    return out;
  }

  Operand place_operand(int bits) const {
    const PanelLayout& layout = weight_.layout;
    std::span<std::byte> room = linear_.operand_memory();
    const int rows = round_up(operand_rows().bucket, kOperandRowMultiple);
    const auto take = [&](std::size_t row_bytes) {
      SLUICE_CHECK(rows * row_bytes <= room.size());
      std::byte* start = std::exchange(room, room.subspan(rows * row_bytes)).data();
      return row_bytes == 0 ? nullptr : start;
    };
    const int pitch = layout.slices * input_line_bytes(bits);
    return {.codes = take(pitch),
            .pitch = pitch,
            .scales = take(bits < 16 ? layout.slices * kInputScaleBytes : 0),
            .scale_rows = rows,
            .factors = reinterpret_cast<float*>(take(format_.activations ? sizeof(float) : 0)),
            .outliers =
                reinterpret_cast<std::uint16_t*>(take(2 * kOutlierStep * layout.outlier_steps()))};
  }

  // A row too wide for shared memory goes to the workspace, which the product does not yet need.
  void prepare(Method method, const Operand& out) {
    const int coded = weight_.layout.coded;
    const int row_bytes = prepare_floats(coded) * static_cast<int>(sizeof(float));
    const bool overflows = row_bytes >= kMaxSharedBytes - kPrepareStaticBytes;
    const int bucket = operand_rows().bucket;
    const int blocks = overflows ? std::min<int>(bucket, kWorkspaceBytes / row_bytes) : bucket;
    const int threads = std::min(prepare_width(ceil_div(coded, 2)) / kQuad, kMaxPrepareThreads);
    const ActivationFormat rounding = format_.activations.value_or(ActivationFormat{});
    linear_.step().launch(
        prepare_kernel(), {dim3(blocks), threads, overflows ? 0 : row_bytes},
        {.in = linear_.input(),
         .rows = operand_rows().count,
         .norm = op_.norm.value_or(Norm{}),
         .rules = input_rules_of(*op_.weight),
         .row_rules = row_rules(),
         .rotation = format_.rotation,
         .rotation_gain = 1 / std::sqrt(static_cast<float>(std::max(format_.rotation, 1))),
         .format = rounding,
         .group_of = Divider::by(rounding.group),
         .coded = coded,
         .outliers = format_.outliers,
         .method = method,
         .narrow = shape_.type,
         .out = out,
         .overflow = overflows ? reinterpret_cast<float*>(linear_.workspace()) : nullptr});
  }

  Recording& linear_;
  const Linear& op_;
  const Grouping* grouping_;
  const WeightShape& shape_;
  const Quantization& format_;
  MethodChoice choice_;
  QuantizedWeight weight_;
};

}  // namespace

std::size_t quantized_bytes(const WeightShape& shape, int architecture) {
  check_size(shape, kTileFeatures, kMaxQuantizedCols);
  shape.quantization->validate(shape.cols);
  return panel_layout(shape, choose_method(shape, architecture)).bytes();
}

// Codes stream to the device as they are packed. The tables wait on the host, and follow them.
void send_quantized(const WeightSource& source, int architecture, std::byte* to,
                    Uploader& uploader) {
  const WeightShape& shape = source.shape;
  const PanelLayout layout = panel_layout(shape, choose_method(shape, architecture));
  const std::size_t table_bytes = layout.table_bytes;
  std::vector<std::byte> tables(layout.panels * table_bytes);
  const auto fill = [&](std::size_t offset, std::span<std::byte> out) {
    for (std::size_t at = 0; at < out.size(); at += layout.panel_bytes()) {
      const int panel = static_cast<int>((offset + at) / layout.panel_bytes());
      pack_panel(source, layout, panel, out.subspan(at, layout.panel_bytes()),
                 std::span(tables).subspan(panel * table_bytes, table_bytes));
    }
  };
  uploader.send({to, layout.code_bytes()}, layout.panel_bytes(), fill);
  uploader.send(to + layout.code_bytes(), tables);
}

InputRules input_rules_of(const Weight& weight) {
  return {weight.input_order.data<std::int32_t>(), weight.input_scales.data<float>(),
          weight.input_signs.data<float>(),
          weight.shape.quantization->activations.value_or(ActivationFormat{}).fixed_scale};
}

void record_quantized(Recording linear) { QuantizedRecording(linear).record(); }

void record_quantized(Step& step, const Embed& op) {
  const MethodChoice choice = choose_method(op.table->shape, step.traits().architecture);
  const Rows rows = step.rows(op.out.rows);
  step.launch(quantized_embed_kernel(), {dim3(rows.bucket), kEmbedThreads},
              {stage_ids(step, rows, op), view_of(*op.table, choice), op.out.row(0), op.accumulate,
               op.scale});
}

}  // namespace sluice::kernels::cuda
