// The GEMM for quantized weights, for any tile and Method. Its walk over the tiles, its summation
// tree and all that follows the sums are those of the 16-bit one. A segment's sums are multiplied
// by the factors of their feature and row, and the last segment then gains the outliers.
#pragma once

#include <concepts>
#include <cstddef>

#include "kernels/cuda/quantized/planes.cuh"
#include "kernels/cuda/quantized/ring.cuh"

namespace sluice::kernels::cuda {

// What differs between methods. Each warp has one.
template <class Product, class Tile>
concept SliceProduct = requires(Product product, Stage stage, typename Tile::Sums& sums) {
  // The pointer is to the table of the warp's panel.
  requires std::constructible_from<Product, const QuantizedGemmParams&, const std::byte*>;
  requires Product::kOperandBits > 0;
  // Adds a slice's products to `sums`, or keeps them back.
  product.multiply(stage, sums);
  // Completes the sums of a segment, whose last slice is still in `stage`.
  product.close(stage, sums);
};

// Moves the entries of a warp's first strip to the front.
template <class Tile>
__device__ __forceinline__ Quad own_entries(const Quad& entries) {
  return Tile::first_strip() == 0 ? entries : Quad{{entries.at[2], entries.at[3]}};
}

// Calls visit(strip, row fragment, element). Element k is of the lane's feature 2 * strip + k / 2,
// as own_entries() counts them, and of the fragment's row lane % 4 * 2 + k % 2.
template <class Tile, class Visit>
__device__ __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < Tile::kFeatureFragments; ++i) {
#pragma unroll
    for (int j = 0; j < Tile::kRowFragments; ++j) {
#pragma unroll
      for (int k = 0; k < 4; ++k) visit(i, j, k);
    }
  }
}

// A value for each of a warp's rows. A lane needs a quarter of them, but holds one in 32.
template <class Tile, class T>
class WarpRows {
 public:
  // `value_of` takes a row of the input.
  template <class ValueOf>
  __device__ WarpRows(const Share& share, const ValueOf& value_of) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      held_[i] = value_of(share.source(Tile::warp_row() + i * kWarpSize + lane_index()));
    }
  }

  // All lanes must ask for the same fragment.
  __device__ T at(int fragment, int row) const {
    return __shfl_sync(kAllLanes, held_[fragment / 4], fragment % 4 * 8 + row);
  }

 private:
  static constexpr int kHeld = ceil_div(Tile::kRowFragments, 4);

  T held_[kHeld];
};

template <class Tile>
__device__ __forceinline__ void apply_factors(const Quad& of_features, const float* of_rows,
                                              const Share& share, typename Tile::Sums& sums) {
  for_each_sum<Tile>([&](int i, int j, int k) { sums[i][j][k] *= of_features.at[2 * i + k / 2]; });
  if (of_rows == nullptr) return;
  const WarpRows<Tile, float> factors(share, [&](int row) { return __ldg(of_rows + row); });
#pragma unroll
  for (int n = 0; n < 2 * Tile::kRowFragments; ++n) {
    const float factor = factors.at(n / 2, lane_index() % 4 * 2 + n % 2);
#pragma unroll
    for (auto& strip : sums) {
      strip[n / 2][n % 2] *= factor;
      strip[n / 2][n % 2 + 2] *= factor;
    }
  }
}

// The factors and the outliers are too few for a pipeline of their own, and the main loop has no
// registers to spare. They wait in L2 instead.
__device__ __forceinline__ void prefetch_table(const std::byte* table, int first, int end) {
#pragma unroll 1
  for (int at = first + kLineBytes * lane_index(); at < end; at += kLineBytes * kWarpSize) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(table + at)));
  }
}

template <class Tile>
__device__ __forceinline__ void add_outliers(const QuantizedGemmParams& params,
                                             const std::byte* table, const Share& share,
                                             typename Tile::Sums& sums) {
  const PanelLayout& layout = params.weight.layout;
  constexpr int kAtOnce = Tile::kRowFragments <= 8 ? Tile::kRowFragments : 4;  // row fragments
  const int steps = layout.outlier_steps();
  if (steps == 0) return;
  const WarpRows<Tile, int> first_steps(share, [&](int row) { return row * steps; });
  const auto* weights = reinterpret_cast<const uint4*>(table + layout.outliers_at) + lane_index();
  const auto* inputs = reinterpret_cast<const uint2*>(params.in.outliers) + lane_index() % 4;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    Fragment a[Tile::kFeatureFragments];
#pragma unroll
    for (int i = 0; i < Tile::kFeatureFragments; ++i) {
      const int strip = Tile::first_strip() + i;
      const uint4 words = __ldg(weights + (step * kPanelStrips + strip) * kWarpSize);
      a[i] = {{words.x, words.y, words.z, words.w}};
    }
#pragma unroll
    for (int first = 0; first < Tile::kRowFragments; first += kAtOnce) {
      uint2 b[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        b[j] = __ldg(inputs + (first_steps.at(first + j, lane_index() / 4) + step) * 4);
      }
      const auto multiply = [&]<DType kType>() {
#pragma unroll
        for (int n = 0; n < Tile::kFeatureFragments * kAtOnce; ++n) {
          const int i = n / kAtOnce;
          const int j = n % kAtOnce;
          mma<kType>(sums[i][first + j], a[i].words, b[j].x, b[j].y);
        }
      };
      if (params.weight.type == DType::kBF16) {
        multiply.template operator()<DType::kBF16>();
      } else {
        multiply.template operator()<DType::kF16>();
      }
    }
  }
}

// A warp beyond the last panel repeats it, and its sums are dropped.
__device__ __forceinline__ int panel_of(const PanelLayout& layout, const Share& share, int index) {
  return min(share.first_feature / kPanelFeatures + index, layout.panels - 1);
}

// What a segment's sums need before they are added.
template <class Tile>
__device__ __forceinline__ void conclude_segment(const QuantizedGemmParams& params,
                                                 const std::byte* table, const Share& share,
                                                 bool is_last, typename Tile::Sums& sums) {
  const Quad factors = load_factors(params.weight.layout, table, lane_index() / 4);
  apply_factors<Tile>(own_entries<Tile>(factors), params.in.factors, share, sums);
  if (is_last) add_outliers<Tile>(params, table, share, sums);
}

template <class Product, class Tile>
  requires SliceProduct<Product, Tile>
__device__ __forceinline__ void sum_panels(const QuantizedGemmParams& params, const Share& share,
                                           std::byte* shared, typename Tile::Sums& totals) {
  const PanelLayout& layout = params.weight.layout;
  const int segments = params.job.segments;
  const auto start_of = [&](int segment) {
    return segment_start(segment, segments, layout.slices);
  };
  const int panel = panel_of(layout, share, Tile::warp_panel());
  const std::byte* table = share.own(params.weight.table(panel));
  int slice = start_of(share.first_segment);
  Ring<Product::kOperandBits, Tile> ring(params, share, panel, slice, start_of(share.end_segment),
                                         shared);
  prefetch_table(table, layout.factors_at,
                 share.end_segment == segments ? layout.table_bytes : layout.outliers_at);
  Product product(params, table);

#pragma unroll 1
  for (int segment = share.first_segment; segment < share.end_segment; ++segment) {
    typename Tile::Sums sums = {};
    const int end = start_of(segment + 1);
#pragma unroll 1
    for (; slice < end; ++slice) {
      ring.advance();
      product.multiply(ring.stage(), sums);
    }
    product.close(ring.stage(), sums);
    conclude_segment<Tile>(params, table, share, segment + 1 == segments, sums);
    add_sums<Tile>(totals, sums);
  }
  __syncthreads();  // frees shared memory: no copy is under way
}

template <class Product, class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    quantized_gemm(const QuantizedGemmParams params) {
  extern __shared__ __align__(kLineBytes) std::byte gemm_shared[];
  compute_tiles<Tile>(params.job, gemm_shared, [&](const Share& share, auto& totals) {
    sum_panels<Product, Tile>(params, share, gemm_shared, totals);
  });
}

// The kernel for `tile`, which is one of the template's.
template <template <class, class> class Product, class Kind, int kTile, int... kOthers>
QuantizedGemm gemm_for_tile(int tile) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (tile != kTile) return gemm_for_tile<Product, Kind, kOthers...>(tile);
  }
  using Shape = PanelGeometry<kTile>;
  return {quantized_gemm<Product<Kind, Shape>, Shape>, sizeof(SumTile<Shape>)};
}

}  // namespace sluice::kernels::cuda
