#include "kernels/cuda/runtime/tensor_map.h"

#include <cuda.h>

#include <bit>

#include "base/error.h"
#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {
namespace {

// Linking the driver would keep the binary from starting where there is none.
auto find_encoder() {
  constexpr unsigned kFirstVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion,
                                         cudaEnableDefault, nullptr),
        "find the driver's tensor maps");
  SLUICE_CHECK(function != nullptr);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Unlike the runtime, the driver does not give a new thread a context.
cudaError_t bind_context() {
  int gpu = 0;
  const cudaError_t status = cudaGetDevice(&gpu);
  return status == cudaSuccess ? cudaSetDevice(gpu) : status;
}

CUtensorMapSwizzle swizzle_of(cuuint32_t line_bytes) {
  if (line_bytes == 64) return CU_TENSOR_MAP_SWIZZLE_64B;
  return line_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
}

}  // namespace

TensorMap map_tensor(const void* data, std::initializer_list<MappedAxis> axes) {
  constexpr std::size_t kMaxAxes = 5;
  thread_local const cudaError_t bound = bind_context();
  check(bound, "start");
  static const auto encode = find_encoder();

  SLUICE_CHECK(axes.size() <= kMaxAxes);
  std::array<cuuint64_t, kMaxAxes> sizes{};
  std::array<cuuint64_t, kMaxAxes> strides{};
  std::array<cuuint32_t, kMaxAxes> box{};
  constexpr std::array<cuuint32_t, kMaxAxes> kSteps{1, 1, 1, 1, 1};
  for (std::size_t index = 0; const MappedAxis& axis : axes) {
    sizes[index] = axis.size;
    strides[index] = axis.stride;
    box[index++] = axis.box;
  }
  CUtensorMap map{};
  const CUresult status = encode(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, axes.size(), const_cast<void*>(data), sizes.data(),
      &strides[1], box.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(box[0]),
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error("the driver cannot map a tensor (error {}); try --portable-kernels",
                static_cast<int>(status));
  }
  return std::bit_cast<TensorMap>(map);
}

}  // namespace sluice::kernels::cuda
