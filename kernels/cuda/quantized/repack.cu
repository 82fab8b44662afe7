// From fragment order to a TiledMatrix. Codes and scales move as they are, and nothing is rounded.
#include <type_traits>

#include "kernels/cuda/primitives/overlap.cuh"
#include "kernels/cuda/quantized/repack.h"
#include "kernels/cuda/quantized/table.cuh"
#include "kernels/cuda/quantized/tile.h"

namespace sluice::kernels::cuda {
namespace {

constexpr int kThreads = kRepackSlices * kRepackLines;

template <int kCount>
struct alignas(kCount < 4 ? 4 * kCount : 16) Words {
  std::uint32_t at[kCount];
};

// The codes of one line's slice, and the quarter of them that one lane gives to mma.
template <int kBits>
using Slice = Words<kSliceCols * kBits / 32>;
template <int kBits>
using Quarter = Words<kSliceCols * kBits / 128>;

// A source gives a slice of one line: its codes in column order, and the byte of each scale.
template <int kCodeBits>
struct WeightSlices {
  static constexpr int kBits = kCodeBits;

  const QuantizedWeight& weight;
  int feature;

  __device__ Slice<kBits> codes(int slice) const {
    constexpr Plane kPlane = Plane::of(kBits, kBits);
    const int index = feature % kPanelFeatures;
    const std::byte* strip = weight.codes(feature / kPanelFeatures) +
                             slice * weight.layout.slice_stride +
                             index / 16 * weight.layout.strip_bytes();
    Slice<kBits> out{};
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const auto words =
          load_as<Quarter<kBits>>(strip + kPlane.offset(index % 8 * 4 + t, index % 16 / 8 * 4));
#pragma unroll
      for (int s = 0; s < 4; ++s) {
        const std::uint32_t quad = words.at[s * kBits / 8] >> kPlane.shift(s) & kPlane.mask();
        // Each half of a quad has two adjacent columns.
        const std::uint32_t pairs = quad | quad >> (8 - kBits);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int bit = column_of(16, t, s, 2 * half) * kBits;
          out.at[bit / 32] |= (pairs >> 16 * half & ((1U << 2 * kBits) - 1)) << bit % 32;
        }
      }
    }
    return out;
  }

  __device__ std::uint32_t scale(int slice, int group) const {
    const int record = weight.layout.group_of(slice * kSliceCols + group * 4 * kBits);
    return load_as<std::uint8_t>(weight.table(feature / kPanelFeatures) +
                                 record * weight.layout.record_bytes +
                                 entry_of(feature % kPanelFeatures));
  }
};

template <int kCodeBits>
struct InputSlices {
  static constexpr int kBits = kCodeBits;

  const Operand& in;
  std::size_t row;

  __device__ Slice<kBits> codes(int slice) const {
    const auto words =
        load_as<Slice<kBits>>(in.codes + row * in.pitch + slice * input_line_bytes(kBits));
    Slice<kBits> out;
#pragma unroll
    for (int word = 0; word < 2 * kBits; ++word) {
      out.at[word] = words.at[word % 4 * (kBits / 2) + word / 4];
    }
    return out;
  }

  __device__ std::uint32_t scale(int slice, int group) const {
    return load_as<std::uint8_t>(in.scales + (slice * in.scale_rows + row) * kInputScaleBytes +
                                 group);
  }
};

__device__ __forceinline__ int own_line() {
  return blockIdx.y * kRepackLines + threadIdx.x / kRepackSlices;
}

template <class Source>
__device__ __forceinline__ void repack(const Source& source, int lines, const TiledMatrix& out) {
  constexpr int kBits = Source::kBits;
  const int line = own_line();
  const int slice = blockIdx.x * kRepackSlices + threadIdx.x % kRepackSlices;
  if (slice >= out.padded_slices()) return;

  using Scales = std::conditional_t<kBits == 4, std::uint32_t, std::uint16_t>;
  constexpr int kGroups = sizeof(Scales);
  std::uint32_t scales = 0;
  if (line < lines && slice < out.slices) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) scales |= source.scale(slice, group) << 8 * group;
    std::byte* codes = out.codes + static_cast<std::size_t>(line) * out.pitch();
    reinterpret_cast<Slice<kBits>*>(codes)[slice] = source.codes(slice);
  }
  *reinterpret_cast<Scales*>(out.scales + out.scale_offset(line, slice * kGroups)) = scales;
}

__global__ void __launch_bounds__(kThreads, 4) repack_weight(const RepackWeightParams params) {
  take_turn();
  const auto& [weight, first_feature, out] = params;
  const int feature = first_feature + own_line();
  if (out.bits == 4) return repack(WeightSlices<4>{weight, feature}, out.lines, out);
  repack(WeightSlices<8>{weight, feature}, out.lines, out);
}

__global__ void __launch_bounds__(kThreads, 4) repack_input(const RepackInputParams params) {
  take_turn();
  const auto& [in, rows, out] = params;
  const std::size_t row = own_line();
  if (out.bits == 4) return repack(InputSlices<4>{in, row}, load_in_turn(rows), out);
  repack(InputSlices<8>{in, row}, load_in_turn(rows), out);
}

}  // namespace

auto repack_weight_kernel() -> void (*)(RepackWeightParams) { return repack_weight; }
auto repack_input_kernel() -> void (*)(RepackInputParams) { return repack_input; }

}  // namespace sluice::kernels::cuda
