#include "tests/gpusim/cublaslt/product.h"

#include <array>
#include <cmath>
#include <vector>

#include "tests/gpusim/api/library.h"
#include "tests/gpusim/isa/floats.h"

namespace sim {
namespace {

constexpr std::size_t kPartials = 32;

class Elements {
 public:
  explicit Elements(const MatrixView& view)
      : view_(view), data_(library::resolve(view.data, view.bytes())) {}

  float get(std::uint64_t row, std::uint64_t col) const {
    if (view_.type == CUDA_R_32F) return at<float>(row, col);
    if (view_.type == CUDA_R_8F_E4M3) return from_e4m3(at<std::uint8_t>(row, col));
    if (view_.type == CUDA_R_4F_E2M1) return e2m1(row * view_.row_stride + col * view_.col_stride);
    const std::uint16_t bits = at<std::uint16_t>(row, col);
    return view_.type == CUDA_R_16F ? from_f16(bits) : from_bf16(bits);
  }

  void set(std::uint64_t row, std::uint64_t col, float value) const {
    if (view_.type == CUDA_R_32F) {
      at<float>(row, col) = value;
    } else {
      at<std::uint16_t>(row, col) = view_.type == CUDA_R_16F ? to_f16(value) : to_bf16(value);
    }
  }

 private:
  float e2m1(std::uint64_t index) const {
    constexpr std::array kMagnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    const int code = std::to_integer<int>(data_[index / 2]) >> index % 2 * 4;
    return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
  }

  template <class T>
  T& at(std::uint64_t row, std::uint64_t col) const {
    return reinterpret_cast<T*>(data_)[row * view_.row_stride + col * view_.col_stride];
  }

  MatrixView view_;
  std::byte* data_;
};

// The manual demands zeros in what the tiles have to spare. Anything else there spoils every scale.
class Scales {
 public:
  Scales(const BlockScales& scales, std::uint64_t outer_size, std::uint64_t k)
      : block_(scales.block) {
    if (block_ == 0) return;
    inner_size_ = scales.inner_size(k);
    values_.resize(scales.bytes(outer_size, k));
    const std::byte* bytes = library::resolve(scales.data, values_.size());
    for (std::size_t offset = 0; offset < values_.size(); ++offset) {
      const std::size_t tile = offset / 512;
      const std::size_t outer =
          tile / (inner_size_ / 4) * 128 + offset % 16 / 4 * 32 + offset % 512 / 16;
      const std::size_t inner = tile % (inner_size_ / 4) * 4 + offset % 4;
      const int byte = std::to_integer<int>(bytes[offset]);
      if (byte != 0 && (outer >= outer_size || inner * block_ >= k)) {
        values_.assign(values_.size(), NAN);
        return;
      }
      values_[outer * inner_size_ + inner] = decode(byte);
    }
  }

  float get(std::uint64_t outer, std::uint64_t k) const {
    return block_ == 0 ? 1 : values_[outer * inner_size_ + k / block_];
  }

 private:
  float decode(int byte) const {
    if (block_ == 16) return from_e4m3(byte & 0x7f);
    return byte == 0xff ? NAN : std::ldexp(1.0F, byte - 127);
  }

  std::uint64_t block_;
  std::size_t inner_size_ = 0;
  std::vector<float> values_;
};

// Sums in an order unlike any kernel's, so that a caller who needs exactness finds out.
float dot(const float* a, const float* b, std::size_t size) {
  std::array<float, kPartials> partials{};
  for (std::size_t k = 0; k < size; k += kPartials) {
    for (std::size_t i = 0; i < kPartials; ++i) partials[i] += a[k + i] * b[k + i];
  }
  float sum = 0;
  for (const float partial : partials) sum += partial;
  return sum;
}

}  // namespace

void Product::compute() const {
  const std::size_t depth = (a.cols + kPartials - 1) / kPartials * kPartials;
  const Elements left(a);
  const Elements right(b);
  const Elements addend(beta != 0 ? c : d);
  const Elements result(d);
  const Scales left_scales(a_scales, a.rows, a.cols);
  const Scales right_scales(b_scales, b.cols, b.rows);

  std::vector<float> columns(b.cols * depth);
  for (std::uint64_t n = 0; n < b.cols; ++n) {
    for (std::uint64_t k = 0; k < b.rows; ++k) {
      columns[n * depth + k] = right.get(k, n) * right_scales.get(n, k);
    }
  }
  std::vector<float> row(depth);
  for (std::uint64_t m = 0; m < a.rows; ++m) {
    for (std::uint64_t k = 0; k < a.cols; ++k) row[k] = left.get(m, k) * left_scales.get(m, k);
    for (std::uint64_t n = 0; n < b.cols; ++n) {
      const float value = alpha * dot(row.data(), &columns[n * depth], depth);
      result.set(m, n, beta != 0 ? value + beta * addend.get(m, n) : value);
    }
  }
}

}  // namespace sim
