// The kernels for quantized weights, as the host sees them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/linear/kernels.h"
#include "kernels/cuda/quantized/layout.h"
#include "kernels/cuda/quantized/method.h"
#include "kernels/cuda/rows/kernels.h"

namespace sluice::kernels::cuda {

struct QuantizedWeight {
  PanelLayout layout;
  const std::byte* data;
  DType type;  // of the outliers

  constexpr const std::byte* codes(int panel) const { return data + panel * layout.panel_bytes(); }
  constexpr const std::byte* table(int panel) const {
    return data + layout.code_bytes() + std::size_t{1} * panel * layout.table_bytes;
  }
};

// A product's input: value = code * scale * factor. All of it is aligned to 16 bytes.
struct Operand {
  // Row-major. Those of 16 bits include their scales. Narrower ones are in fragment order within
  // each slice, so that lane 4g + t loads the t-th quarter of row g's line.
  std::byte* codes;
  int pitch;          // in bytes
  std::byte* scales;  // [slice][scale_rows][kInputScaleBytes], for codes of 8 or 4 bits
  int scale_rows;
  float* factors;           // one per row, or null
  std::uint16_t* outliers;  // row-major, in whole steps
};

struct QuantizedGemmParams {
  QuantizedWeight weight;
  Operand in;
  Divider period_of;  // see MethodChoice
  Job job;
};

struct QuantizedGemm {
  void (*entry)(QuantizedGemmParams);
  int least_shared_bytes;  // for the sums; the ring may need more
};

// `tile` is one of kPanelTiles that plan_quantized() gives the method.
QuantizedGemm decoded_gemm(DType type, CodeType code, int tile);
QuantizedGemm int8_gemm(int tile);
QuantizedGemm int4_gemm(int tile);
QuantizedGemm fp8_gemm(int tile);
QuantizedGemm block_scaled_gemm(Method method, int tile);

// The weight's map has the axes bytes, lines, slices, panels and experts.
WgmmaKernel<QuantizedGemmParams> decoded_wgmma(DType type, CodeType code);
WgmmaKernel<QuantizedGemmParams> fp8_wgmma();

// What one expert may do to its inputs differently from another.
struct InputRules {
  const std::int32_t* order;  // these are its InputTransform, each part of which may be null
  const float* scales;
  const float* signs;
  float fixed_scale;  // see ActivationFormat
};

// For the rows of a grouped product whose experts have rules of their own.
struct RowRules {
  const InputRules* directory;  // by expert; null for any other product
  const ExpertId* owners;       // by row
  const int* sources;           // see Groups
};

// Makes an Operand in one pass over a row: the norm, the InputTransform, the rotation and the
// rounding. A block takes every gridDim.x-th row, and holds it as floats.
struct PrepareParams {
  MatrixRef in;  // `aligned` vouches for the norm's vectors too
  const int* rows;
  Norm norm;  // none if it has no scale
  InputRules rules;
  RowRules row_rules;  // which overrule those
  int rotation;
  float rotation_gain;
  ActivationFormat format;  // none if its codes have no bits
  Divider group_of;
  int coded;
  int outliers;
  Method method;
  DType narrow;
  Operand out;
  float* overflow;  // prepare_floats() for each block, or null if they are in shared memory
};

inline constexpr int kMaxPrepareThreads = 1024;
inline constexpr int kPrepareStaticBytes = 1024;  // of shared memory, at most
inline constexpr int kWarpCols = 32 * kQuad;

// The row in whole passes of a warp, and then the peak of each kGroupMultiple.
constexpr int prepare_width(int coded) { return (coded + kWarpCols - 1) / kWarpCols * kWarpCols; }
constexpr int prepare_floats(int coded) {
  return prepare_width(coded) + prepare_width(coded) / kGroupMultiple;
}

auto prepare_kernel() -> void (*)(PrepareParams);

// As FinishParams, for cuBLASLt's sums of bare codes. The grid is (rows / kRescaleRows, pieces).
struct RescaleParams {
  FinishParams finish;
  int rows;  // of the sums
  QuantizedWeight weight;
  const float* factors;  // the Operand's
};

inline constexpr int kRescaleRows = 8;

auto rescale_kernel() -> void (*)(RescaleParams);

// A block takes a row.
struct QuantizedEmbedParams {
  RowIds ids;
  QuantizedWeight table;
  float* out;
  bool accumulate;
  float scale;
};

inline constexpr int kEmbedThreads = 256;

auto quantized_embed_kernel() -> void (*)(QuantizedEmbedParams);

}  // namespace sluice::kernels::cuda
