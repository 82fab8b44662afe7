// Owners of the CUDA runtime's objects.
#pragma once

#include <memory>
#include <type_traits>

#include "kernels/cuda/runtime/status.h"

namespace sluice::kernels::cuda {

template <class Pointer, cudaError_t (*kDestroy)(Pointer)>
struct Destroy {
  void operator()(Pointer pointer) const { check_release(kDestroy(pointer)); }
};

template <class Pointer, cudaError_t (*kDestroy)(Pointer)>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<Pointer, kDestroy>>;

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;

Stream make_stream();
Event make_event();

}  // namespace sluice::kernels::cuda
