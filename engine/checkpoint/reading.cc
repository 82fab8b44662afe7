#include "engine/checkpoint/reading.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.h"

namespace sluice::engine {
namespace {

template <class Element>
class Transpose {
 public:
  Transpose(ReadBytes read, std::size_t rows, std::size_t cols)
      : read_(std::move(read)), rows_(rows), cols_(cols) {}

  void read(std::uint64_t offset, std::span<std::byte> out) {
    const Copy copy = borrow(out.size());
    std::memcpy(out.data(), reinterpret_cast<const std::byte*>(copy.get()) + offset, out.size());
  }

 private:
  using Copy = std::shared_ptr<Element[]>;

  Copy borrow(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (!copy_) {
      copy_ = make_copy();
      bytes_read_ = 0;
    }
    bytes_read_ += bytes;
    return bytes_read_ < rows_ * cols_ * sizeof(Element) ? copy_ : std::move(copy_);
  }

  // Reads a slab of rows that stays in the cache, and writes a whole cache line of each new row.
  Copy make_copy() const {
    constexpr std::size_t kSlabRows = 64 / sizeof(Element);
    const std::size_t stride =
        cols_ + kSlabRows;  // a power of two would crowd one set of the cache
    Copy copy = std::make_unique_for_overwrite<Element[]>(rows_ * cols_);
    std::vector<Element> slab(kSlabRows * stride);
    for (std::size_t first = 0; first < rows_; first += kSlabRows) {
      const std::size_t count = std::min(kSlabRows, rows_ - first);
      read_(first * cols_ * sizeof(Element),
            std::as_writable_bytes(std::span(slab).first(count * cols_)));
      for (std::size_t row = count - 1; row > 0; --row) {
        std::memmove(&slab[row * stride], &slab[row * cols_], cols_ * sizeof(Element));
      }
      for (std::size_t col = 0; col < cols_; ++col) {
        Element* line = copy.get() + col * rows_ + first;
        for (std::size_t row = 0; row < count; ++row) line[row] = slab[row * stride + col];
      }
    }
    return copy;
  }

  ReadBytes read_;
  std::size_t rows_;
  std::size_t cols_;
  std::mutex mutex_;
  Copy copy_;
  std::size_t bytes_read_ = 0;  // of this copy
};

template <class Element>
ReadBytes transposed_as(ReadBytes read, std::size_t rows, std::size_t cols) {
  const auto transpose = std::make_shared<Transpose<Element>>(std::move(read), rows, cols);
  return
      [transpose](std::uint64_t offset, std::span<std::byte> out) { transpose->read(offset, out); };
}

}  // namespace

ReadBytes starting_at(ReadBytes read, std::uint64_t start) {
  return [read = std::move(read), start](std::uint64_t offset, std::span<std::byte> out) {
    read(start + offset, out);
  };
}

// One read of twice the bytes costs less than a system call for each row.
ReadBytes alternate_rows(ReadBytes read, std::size_t row_bytes, int parity) {
  return [=, read = std::move(read)](std::uint64_t offset, std::span<std::byte> out) {
    SLUICE_CHECK(offset % row_bytes == 0 && out.size() % row_bytes == 0);
    const auto pairs = std::make_unique_for_overwrite<std::byte[]>(2 * out.size());
    read(2 * offset, {pairs.get(), 2 * out.size()});
    for (std::size_t at = 0; at < out.size(); at += row_bytes) {
      std::memcpy(&out[at], &pairs[2 * at + parity * row_bytes], row_bytes);
    }
  };
}

ReadBytes transposed(ReadBytes read, std::size_t rows, std::size_t cols,
                     std::size_t element_bytes) {
  SLUICE_CHECK(element_bytes == 2 || element_bytes == 4);
  return element_bytes == 2 ? transposed_as<std::uint16_t>(std::move(read), rows, cols)
                            : transposed_as<std::uint32_t>(std::move(read), rows, cols);
}

}  // namespace sluice::engine
