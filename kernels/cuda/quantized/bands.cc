#include "kernels/cuda/quantized/bands.h"

#include <algorithm>

#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/quantized/dispatch.h"
#include "kernels/cuda/quantized/repack.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kTileLines = TiledMatrix::kTileLines;

std::size_t bytes_of(const TiledMatrix& matrix) {
  return matrix.code_bytes() + matrix.scale_bytes();
}

Grid grid_for(const TiledMatrix& matrix) {
  return {dim3(ceil_div(matrix.padded_slices(), kRepackSlices),
               matrix.tiles_down() * kTileLines / kRepackLines),
          kRepackSlices * kRepackLines};
}

// Spare memory holds the input's scales, and then a band's scales, codes and sums.
class Bands {
 public:
  Bands(Recording& linear, const QuantizedWeight& weight)
      : linear_(linear),
        weight_(weight),
        features_(WeightLayout{linear.op().weight->shape}.features()),
        // Sums that lack their factors can be too large for f16.
        sums_type_(linear.op().out.type == DType::kBF16 ? DType::kBF16 : DType::kF32),
        in_{weight.layout.code.bits, weight.layout.slices, linear.rows().bucket} {
    const std::span<std::byte> room = linear.spare_memory();
    in_.scales = room.data();
    const std::size_t tile_bytes =
        bytes_of({in_.bits, in_.slices, kTileLines}) + size_of(sums_type_) * kTileLines * in_.lines;
    if (room.size() < in_.scale_bytes() + tile_bytes) return;
    const int most_tiles = static_cast<int>((room.size() - in_.scale_bytes()) / tile_bytes);
    const int tiles = ceil_div(features_, kTileLines);
    width_ = kTileLines * ceil_div(tiles, ceil_div(tiles, most_tiles));
  }

  bool are_supported() const {
    if (width_ == 0) return false;
    for (int first = 0; first < features_; first += width_) {
      if (!linear_.library()->supports(shape_of(band_from(first)))) return false;
    }
    return true;
  }

  void record(const Operand& operand) {
    in_.codes = operand.codes;
    linear_.step().launch(repack_input_kernel(), grid_for(in_),
                          {operand, linear_.rows().count, in_});
    for (int first = 0; first < features_; first += width_) record_band(first, operand.factors);
  }

 private:
  TiledMatrix band_from(int first) const {
    TiledMatrix band{in_.bits, in_.slices, std::min(width_, features_ - first)};
    band.scales = in_.scales + in_.scale_bytes();
    band.codes = band.scales + band.scale_bytes();
    return band;
  }

  CublasLt::Shape shape_of(const TiledMatrix& band) const {
    const int cols = band.slices * kSliceCols;
    return {.type = weight_.type,
            .out_type = sums_type_,
            .rows = in_.lines,
            .features = band.lines,
            .cols = cols,
            .weight_pitch = cols,
            .codes = band.bits == 4 ? CublasLt::Codes::kNvfp4 : CublasLt::Codes::kMxfp8,
            .weight_scales = band.scales,
            .in_scales = in_.scales};
  }

  void record_band(int first, const float* factors) {
    const TiledMatrix band = band_from(first);
    const Matrix sums{band.codes + band.code_bytes(), in_.lines, band.lines, sums_type_};
    linear_.step().launch(repack_weight_kernel(), grid_for(band), {weight_, first, band});
    linear_.multiply({.shape = shape_of(band),
                      .weight = band.codes,
                      .in = in_.codes,
                      .out = sums.data,
                      .workspace = linear_.workspace(),
                      .accumulate = false});
    const FinishParams finish{ref_of(sums), linear_.rows().count, 0, sums.cols, linear_.epilogue()};
    const dim3 blocks(ceil_div(sums.rows, kRescaleRows),
                      ceil_div(sums.cols, kFinishThreads * kQuad));
    linear_.step().launch(rescale_band_kernel(), {blocks, kFinishThreads},
                          {{finish, sums.rows, weight_, factors}, first});
  }

  Recording& linear_;
  const QuantizedWeight& weight_;
  int features_;
  DType sums_type_;
  TiledMatrix in_;
  int width_ = 0;  // of every band but the last, in whole tiles; 0 if not one fits
};

}  // namespace

Needs band_needs(const Traits& traits, const Workload& workload) {
  constexpr std::size_t kMaxBandBytes = 64 << 20;  // wider bands would hardly fill a GPU better
  const int rows = row_bucket(std::max(workload.rows, workload.logit_rows));
  if (workload.linear_inputs == 0 || !repacks(traits.architecture) || rows < kMinRepackedRows) {
    return {};
  }
  // NVFP4 has the more scales, and MXFP8 the more bytes. A Linear's own memory holds most sums.
  const int slices = ceil_div(workload.linear_inputs, kSliceCols);
  const TiledMatrix in{4, slices, rows};
  const TiledMatrix weight{8, slices, round_up(workload.linear_outputs, kTileLines)};
  return {.scratch_bytes = LinearRunner::needs(traits, workload).scratch_bytes + in.scale_bytes() +
                           std::min(kMaxBandBytes, bytes_of(weight)) +
                           sizeof(float) * kTileLines * rows};
}

bool multiply_in_bands(Recording& linear, const QuantizedWeight& weight,
                       FunctionRef<Operand()> prepare) {
  Bands bands(linear, weight);
  if (!bands.are_supported()) return false;
  bands.record(prepare());
  return true;
}

}  // namespace sluice::kernels::cuda
