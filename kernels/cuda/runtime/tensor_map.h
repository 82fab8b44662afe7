#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace sluice::kernels::cuda {

// Tells the tensor memory accelerator of sm_90 how a tensor lies in memory. It is the driver's
// CUtensorMap, and kernels take it as a __grid_constant__ parameter.
struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

struct MappedAxis {
  int size;
  std::size_t stride;  // in bytes
  int box;             // how much of the axis one copy takes
};

// The first axis counts adjacent bytes, and a box's share of it is a line. Lines of 64 or 128 bytes
// are swizzled. Whatever lies beyond the tensor arrives as zeros. `data`, the lines and the other
// strides are multiples of 16.
TensorMap map_tensor(const void* data, std::initializer_list<MappedAxis> axes);

}  // namespace sluice::kernels::cuda
