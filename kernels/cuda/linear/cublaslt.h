// NVIDIA's GEMM, for large steps that need no exactness. The library is half a gigabyte and
// optional, so it is opened at run time rather than linked.
#pragma once

#include <cuda_runtime_api.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/dtype.h"

namespace sluice::kernels::cuda {

class CublasLt {
 public:
  // What the weight and the input both hold. Only the last two have scales.
  enum class Codes : std::uint8_t { kNone, kE4M3, kMxfp8, kNvfp4 };

  // Of out[rows, features] = in[rows, cols] * weight[features, cols]^T, all row-major.
  struct Shape {
    DType type;
    DType out_type;  // `type` or f32
    int rows;
    int features;
    int cols;
    int weight_pitch;            // the other two matrices are dense
    Codes codes = Codes::kNone;  // instead of `type`
    // As in a TiledMatrix. They are part of the description for which the library picks a kernel.
    const void* weight_scales = nullptr;
    const void* in_scales = nullptr;

    auto operator<=>(const Shape&) const = default;
  };

  // Every row of every matrix must be aligned to kAlignment.
  struct Product {
    Shape shape;
    const void* weight;
    const void* in;
    void* out;
    void* workspace;  // kWorkspaceBytes, aligned to 256
    bool accumulate;
    float scale = 1;  // of the product, before it is stored or added
  };

  static constexpr int kAlignment = 16;
  static constexpr const char* kFile = "libcublasLt.so.13";

  // Null, with the reason logged, if the library cannot be used.
  static std::unique_ptr<CublasLt> open(const char* file = kFile);

  virtual ~CublasLt() = default;

  // Whether the library has an algorithm for `shape`. Its answer is remembered.
  virtual bool supports(const Shape& shape) = 0;
  // The shape must be supported. Throws Error if the launch fails.
  virtual void multiply(const Product& product, cudaStream_t stream) = 0;
};

}  // namespace sluice::kernels::cuda
