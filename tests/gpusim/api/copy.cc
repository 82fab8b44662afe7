// Copies wait no more than CUDA's "API synchronization behavior" promises. In particular,
// cudaMemcpy from pageable memory may return before the data reach the device.
#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/spans.h"
#include "tests/gpusim/runtime/streams.h"

using namespace sim;

namespace {

// One end of a copy of `rows` rows.
struct End {
  End(const void* start, std::size_t row_pitch, std::size_t width, std::size_t rows)
      : pointer(const_cast<void*>(start)),
        pitch(row_pitch),
        bytes((rows - 1) * pitch + width),
        pageable(region_of(pointer, bytes) == nullptr) {
    require(pitch >= width, cudaErrorInvalidPitchValue, "the pitch is less than the width");
  }

  std::byte* data() const {
    return pageable ? static_cast<std::byte*>(pointer) : live_bytes(pointer, bytes);
  }

  void* pointer;
  std::size_t pitch;
  std::size_t bytes;
  bool pageable;
};

struct Copy {
  void* to;
  std::size_t to_pitch;
  const void* from;
  std::size_t from_pitch;
  std::size_t width;
  std::size_t rows;
  cudaMemcpyKind kind;
};

cudaMemcpyKind direction_of(const Copy& copy) {
  if (is_on_device(copy.from)) {
    return is_on_device(copy.to) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  }
  return is_on_device(copy.to) ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

void count_copy(cudaMemcpyKind direction, std::size_t bytes) {
  // In the order of cudaMemcpyKind.
  constexpr std::array kNames{"on_host", "to_device", "to_host", "on_device"};
  runtime().count(std::string("copies_") + kNames[direction]);
  runtime().count(std::string("bytes_") + kNames[direction], bytes);
}

void enqueue_copy(const Copy& copy, cudaStream_t handle, bool asynchronous) {
  Stream& stream = streams().find(handle);
  if (copy.width == 0 || copy.rows == 0) return;
  const End to(copy.to, copy.to_pitch, copy.width, copy.rows);
  const End from(copy.from, copy.from_pitch, copy.width, copy.rows);
  const cudaMemcpyKind direction = direction_of(copy);
  require(copy.kind == cudaMemcpyDefault || copy.kind == direction, cudaErrorInvalidValue,
          "the direction does not match the pointers");
  if (!asynchronous) streams().check_unsafe_call();

  // Pageable memory is read at the call, except by a graph.
  std::shared_ptr<std::vector<std::byte>> staged;
  if (from.pageable && direction == cudaMemcpyHostToDevice && !stream.capture) {
    if (!asynchronous) streams().finish(streams().enqueue(stream, {}));
    staged = std::make_shared<std::vector<std::byte>>(from.data(), from.data() + from.bytes);
  }
  const WorkPtr work = streams().enqueue(stream, [=] {
    const std::byte* source = staged ? staged->data() : from.data();
    std::byte* target = to.data();
    for (std::size_t row = 0; row < copy.rows; ++row) {
      std::memmove(target + row * to.pitch, source + row * from.pitch, copy.width);
    }
    count_copy(direction, copy.width * copy.rows);
  });

  const bool waits = to.pageable || direction == cudaMemcpyHostToHost ||
                     (!asynchronous && !staged && direction != cudaMemcpyDeviceToDevice);
  if (waits && !stream.capture) streams().finish(work);
}

Copy flat(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return {to, bytes, from, bytes, bytes, 1, kind};
}

std::byte* symbol_address(const void* symbol) {
  const auto found = registry().variables.find(symbol);
  require(found != registry().variables.end(), cudaErrorInvalidSymbol, "not a device variable");
  Image& image = *found->second.image;
  const auto variable = image.module().variables.find(found->second.name);
  require(variable != image.module().variables.end(), cudaErrorInvalidSymbol, "not in the PTX");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(image.address_of(variable->second, this_thread().device));
}

}  // namespace

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return call(__func__, [&] { enqueue_copy(flat(to, from, bytes, kind), nullptr, false); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] { enqueue_copy(flat(to, from, bytes, kind), stream, true); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t rows,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return call(__func__, [&] {
    enqueue_copy({to, to_pitch, from, from_pitch, width, rows, kind}, stream, true);
  });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t bytes,
                               std::size_t offset, cudaMemcpyKind kind) {
  return call(__func__, [&] {
    enqueue_copy(flat(symbol_address(symbol) + offset, from, bytes, kind), nullptr, false);
  });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t bytes,
                                 std::size_t offset, cudaMemcpyKind kind) {
  return call(__func__, [&] {
    enqueue_copy(flat(to, symbol_address(symbol) + offset, bytes, kind), nullptr, false);
  });
}
