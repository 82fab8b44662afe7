#include "tests/gpusim/cublaslt/product.h"

#include <array>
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
  template <class T>
  T& at(std::uint64_t row, std::uint64_t col) const {
    return reinterpret_cast<T*>(data_)[row * view_.row_stride + col * view_.col_stride];
  }

  MatrixView view_;
  std::byte* data_;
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

  std::vector<float> columns(b.cols * depth);
  for (std::uint64_t n = 0; n < b.cols; ++n) {
    for (std::uint64_t k = 0; k < b.rows; ++k) columns[n * depth + k] = right.get(k, n);
  }
  std::vector<float> row(depth);
  for (std::uint64_t m = 0; m < a.rows; ++m) {
    for (std::uint64_t k = 0; k < a.cols; ++k) row[k] = left.get(m, k);
    for (std::uint64_t n = 0; n < b.cols; ++n) {
      const float value = alpha * dot(row.data(), &columns[n * depth], depth);
      result.set(m, n, beta != 0 ? value + beta * addend.get(m, n) : value);
    }
  }
}

}  // namespace sim
