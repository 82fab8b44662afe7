#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "tests/gpusim/gpusim.h"
#include "tests/support/catch.h"

namespace sim::test {

// The fixture of every test: a healthy simulator with known options and no counts.
struct Fresh {
  Fresh();
  static void set(const char* option, const std::string& value);
  static std::string fault() { return gpusim()->fault(); }
};

void ok(cudaError_t error);

template <class T>
class Buffer {
 public:
  explicit Buffer(const std::vector<T>& values) : size_(values.size()) {
    ok(cudaMalloc(reinterpret_cast<void**>(&data_), bytes()));
    ok(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice));
    ok(cudaDeviceSynchronize());
  }
  explicit Buffer(std::size_t size) : Buffer(std::vector<T>(size)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  T* data() const { return data_; }
  std::size_t bytes() const { return size_ * sizeof(T); }

  std::vector<T> read() const {
    std::vector<T> values(size_);
    ok(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

struct Shape {
  dim3 grid = 1;
  dim3 block = 1;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

template <class Kernel, class... Arguments>
cudaError_t launch(Kernel* kernel, const Shape& shape, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> places{static_cast<void*>(&arguments)...};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), shape.grid, shape.block,
                          places.data(), shape.shared_bytes, shape.stream);
}

// Registers a kernel named "written", for what nvcc cannot be made to emit. Its one parameter is in
// %data, and %thread is its thread. It has the registers %p, %h, %r and %d 0 to 7, of 1, 16, 32 and
// 64 bits, and 4096 bytes of shared memory named `tile`.
const void* ptx_kernel(const std::string& body, const std::string& target = "sm_80");

}  // namespace sim::test
