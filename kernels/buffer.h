#pragma once

#include <cstddef>
#include <memory>

namespace sluice::kernels {

// Owns memory on some device. Only that device may follow the pointer.
class Buffer {
 public:
  using Release = void (*)(std::byte* data, std::size_t size);

  Buffer() = default;
  Buffer(std::byte* data, std::size_t size, Release release) : data_(data, {release, size}) {}

  // Some of this buffer, which keeps owning it.
  Buffer borrow(std::size_t offset, std::size_t size) const {
    return {data() + offset, size, [](std::byte*, std::size_t) {}};
  }

  // Null for an empty buffer.
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  std::size_t size() const { return data_ ? data_.get_deleter().size : 0; }

 private:
  struct Deleter {
    Release release;
    std::size_t size;

    void operator()(std::byte* data) const { release(data, size); }
  };

  std::unique_ptr<std::byte, Deleter> data_;
};

}  // namespace sluice::kernels
