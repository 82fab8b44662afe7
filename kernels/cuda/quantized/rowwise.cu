// The kernels that read a quantized weight one feature at a time.
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/quantized/repack.h"
#include "kernels/cuda/quantized/table.cuh"

namespace sluice::kernels::cuda {
namespace {

// One feature of a weight.
class Feature {
 public:
  __device__ Feature(const QuantizedWeight& weight, int feature)
      : layout_(weight.layout),
        codes_(weight.codes(feature / kPanelFeatures)),
        table_(weight.table(feature / kPanelFeatures)),
        index_(feature % kPanelFeatures) {}

  // Its quad `s` of lane 4g + t.
  __device__ std::uint32_t quad(int slice, int t, int s) const {
    const int quad = index_ % 16 / 8 * 4 + s;
    std::uint32_t codes = 0;
#pragma unroll
    for (int width = 1; width <= 8; width *= 2) {
      if ((layout_.code.bits & width) == 0) continue;
      const Plane plane = Plane::of(layout_.code.bits, width);
      const int byte = index_ / 16 * layout_.strip_bytes() + plane.offset(4 * g() + t, quad);
      const auto word = load_as<std::uint32_t>(codes_ + layout_.code_offset(slice, byte));
      codes |= (word >> plane.shift(quad) & plane.mask()) << plane.first_bit;
    }
    return codes;
  }

  __device__ float factor() const { return own(load_factors(layout_, table_, g())); }
  __device__ float scale(int col) const { return own(group(col).own_scales(g())); }

  // As QuantizedRow::dequantize(). In double, the result is rounded only once.
  __device__ double weight(int col, std::uint32_t code) const {
    const Group group = this->group(col);
    const bool has_supers = layout_.super_bytes != 0;
    double scale = own(group.own_scales(g()));
    if (has_supers) scale *= own(group.super_scales(g()));
    if (!layout_.code.is_integer()) {
      return scale * (static_cast<float>(layout_.code.steps(code)) * layout_.code.step());
    }
    const int zero = group.zero_codes(g()) >> index_ / 8 * 8 & 0xff;
    const double value = scale * (static_cast<int>(code) - zero);
    if (layout_.offset != Offset::kMinimum) return value;
    const double minimum = own(group.own_minimums(g()));
    return value + minimum * (has_supers ? own(group.super_minimums(g())) : 1);
  }

  __device__ float outlier(DType type, int outlier) const {
    const auto bits = load_as<std::uint16_t>(table_ + layout_.outlier_offset(index_, outlier));
    return type == DType::kBF16 ? widen<DType::kBF16>(bits) : widen<DType::kF16>(bits);
  }

 private:
  __device__ int g() const { return index_ % 8; }
  __device__ float own(const Quad& entries) const { return entry_for(index_, entries); }
  __device__ Group group(int col) const {
    return {layout_, table_ + layout_.group_of(col) * layout_.record_bytes,
            table_ + layout_.supers_at + col / kSuperGroup * layout_.super_bytes};
  }

  const PanelLayout& layout_;
  const std::byte* codes_;
  const std::byte* table_;
  int index_;
};

__global__ void __launch_bounds__(kEmbedThreads, 2) embed_quantized(const QuantizedEmbedParams p) {
  take_turn();
  const int row = blockIdx.x;
  if (row >= *p.ids.count) return;
  const PanelLayout& layout = p.table.layout;
  const Feature feature(p.table, p.ids[row]);
  float* out = p.out + static_cast<std::size_t>(row) * (layout.coded + layout.outliers);
  const auto put = [&](int col, float value) {
    out[col] = p.accumulate ? out[col] + p.scale * value : p.scale * value;
  };

  const double factor = feature.factor();
  for (int index = threadIdx.x; index < 16 * layout.slices; index += kEmbedThreads) {
    const int slice = index / 16;
    const int s = index / 4 % 4;
    const int t = index % 4;
    const std::uint32_t codes = feature.quad(slice, t, s);
#pragma unroll 1
    for (int byte = 0; byte < kQuad; ++byte) {
      const int col = slice * kSliceCols + column_of(layout.operand_bits, t, s, byte);
      if (col >= layout.coded) continue;
      put(col, static_cast<float>(feature.weight(col, codes >> 8 * byte & 0xff) * factor));
    }
  }
  for (int outlier = threadIdx.x; outlier < layout.outliers; outlier += kEmbedThreads) {
    put(layout.coded + outlier, feature.outlier(p.table.type, outlier));
  }
}

// A thread gathers the scales of its four features once, for several rows.
template <class ScaleOf>
__device__ __forceinline__ void rescale(const RescaleParams& params, int first_feature,
                                        const ScaleOf& scale_of) {
  const auto& [sums, rows, first_row, features, epilogue] = params.finish;
  const int col = (blockIdx.y * kFinishThreads + threadIdx.x) * kQuad;
  if (col >= features) return;
  const int first = first_feature + col;

  Quad scales;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) scales.at[i] = scale_of(Feature(params.weight, first + i));
  const Quad bias = load_bias(epilogue.bias, first);
  const int top = blockIdx.x * kRescaleRows;
  const int end = min(min(top + kRescaleRows, params.rows), load_in_turn(rows) - first_row);
#pragma unroll 1
  for (int line = top; line < end; ++line) {
    const int row = first_row + line;
    const Quad residual = load_residual(epilogue, row, first);
    const Quad scaled = load_quad(sums, line, col) * scales * quad_of(params.factors[row]);
    finish(epilogue, row, first, scaled + bias, residual);
  }
}

__global__ void __launch_bounds__(kFinishThreads, 2) rescale_rows(const RescaleParams params) {
  take_turn();
  rescale(params, 0, [](const Feature& feature) { return feature.scale(0) * feature.factor(); });
}

__global__ void __launch_bounds__(kFinishThreads, 2) rescale_band(const RescaleBandParams params) {
  take_turn();
  rescale(params.rescale, params.first_feature,
          [](const Feature& feature) { return feature.factor(); });
}

}  // namespace

auto quantized_embed_kernel() -> void (*)(QuantizedEmbedParams) { return embed_quantized; }
auto rescale_kernel() -> void (*)(RescaleParams) { return rescale_rows; }
auto rescale_band_kernel() -> void (*)(RescaleBandParams) { return rescale_band; }

}  // namespace sluice::kernels::cuda
