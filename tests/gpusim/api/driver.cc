// The one function of the driver that is simulated, reached as CUTLASS reaches it.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/gpusim/machine/in_flight.h"
#include "tests/gpusim/machine/tensor_map.h"
#include "tests/gpusim/runtime/runtime.h"

using namespace sim;

namespace {

void demand(bool condition, std::string_view reason) {
  require(condition, cudaErrorInvalidValue, reason);
}

std::uint64_t element_bytes(CUtensorMapDataType type) {
  // In the order of CUtensorMapDataType, up to the types that a copy would alter.
  constexpr std::array kBytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  demand(static_cast<std::size_t>(type) < kBytes.size(), "this type is not simulated");
  return kBytes[type];
}

void check_requirements(const TensorMap& map) {
  demand(map.address % 16 == 0, "the tensor must be aligned to 16 bytes");
  for (int axis = 0; axis < map.rank; ++axis) {
    demand(map.sizes[axis] - 1 < std::uint64_t{1} << 32, "a size must be 1 to 2^32");
    demand(axis == 0 || (map.strides[axis] % 16 == 0 && map.strides[axis] >> 40 == 0),
           "a stride must be a multiple of 16, below 2^40");
  }
  const std::uint64_t row_bytes = map.box[0] * map.strides[0];
  demand(row_bytes % kChunkBytes == 0, "a box's rows must be a multiple of 16 bytes");
  demand(map.swizzle_bits == 0 || row_bytes == std::uint64_t{kChunkBytes} << map.swizzle_bits,
         "a box's rows must not be wider than its swizzle, and narrower ones are not simulated");
}

CUresult encode_tiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave,
                      CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                      CUtensorMapFloatOOBfill fill) {
  const cudaError_t error = call("cuTensorMapEncodeTiled", [&] {
    demand(runtime().options.card.capability >= 90, "tensor maps need sm_90");
    demand(reinterpret_cast<std::uintptr_t>(result) % 64 == 0,
           "the map must be aligned to 64 bytes");
    demand(rank >= 1 && rank <= TensorMap::kMaxRank, "the rank must be 1 to 5");
    demand(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
               fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
           "this interleave, swizzle or fill is not simulated");
    TensorMap map{.address = reinterpret_cast<std::uint64_t>(address),
                  .rank = static_cast<std::uint8_t>(rank),
                  .swizzle_bits = static_cast<std::uint8_t>(swizzle),
                  .magic = TensorMap::kMagic};
    for (cuuint32_t axis = 0; axis < rank; ++axis) {
      demand(box[axis] >= 1 && box[axis] <= 256, "a box's side must be 1 to 256");
      demand(steps[axis] == 1, "element strides are not simulated");
      map.sizes[axis] = sizes[axis];
      map.strides[axis] = axis == 0 ? element_bytes(type) : strides[axis - 1];
      map.box[axis] = box[axis];
    }
    check_requirements(map);
    static_assert(sizeof map <= sizeof *result);
    std::memcpy(&out(result), &map, sizeof map);
  });
  return error == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  return call(__func__, [&] {
    require(std::strcmp(symbol, "cuTensorMapEncodeTiled") == 0, cudaErrorNotSupported,
            "this function of the driver is not simulated");
    out(function) = reinterpret_cast<void*>(&encode_tiled);
    if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  });
}
