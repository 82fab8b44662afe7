#include "kernels/cuda/linear/layout.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::kernels::cuda {
namespace {

// Writes `count` of the checkpoint's rows to `out`, `stride` bytes apart.
void spread_rows(const WeightSource& source, int first_row, int count, std::span<std::byte> out,
                 std::size_t stride) {
  constexpr int kRowsAtOnce = 32;  // few enough to stay in the cache
  const std::size_t row_bytes = source.shape.row_bytes();
  std::vector<std::byte> staging(std::min(count, kRowsAtOnce) * row_bytes);
  for (int row = 0; row < count; ++row) {
    if (row % kRowsAtOnce == 0) {
      source.read(first_row + row,
                  std::span(staging).first(std::min(count - row, kRowsAtOnce) * row_bytes));
    }
    const auto from = std::span(staging).subspan(row % kRowsAtOnce * row_bytes, row_bytes);
    const auto to = out.subspan(row * stride, WeightLayout{source.shape}.feature_bytes());
    std::fill(std::ranges::copy(from, to.begin()).out, to.end(), std::byte{0});
  }
}

}  // namespace

void pack_features(const WeightSource& source, int first_feature, std::span<std::byte> out) {
  const WeightShape& shape = source.shape;
  const std::size_t bytes = WeightLayout{shape}.feature_bytes();
  SLUICE_CHECK(first_feature % 2 == 0 && out.size() % (2 * bytes) == 0);
  const int count = std::clamp(shape.rows - first_feature, 0, static_cast<int>(out.size() / bytes));
  std::ranges::fill(out.subspan(count * bytes), std::byte{0});
  if (count == 0) return;

  if (shape.gated) {
    const int gate = first_feature / 2;
    spread_rows(source, gate, count / 2, out, 2 * bytes);
    spread_rows(source, shape.outputs() + gate, count / 2, out.subspan(bytes), 2 * bytes);
  } else if (shape.row_bytes() == bytes) {
    source.read(first_feature, out.first(count * bytes));
  } else {
    spread_rows(source, first_feature, count, out, bytes);
  }
}

std::vector<float> pack_bias(const WeightSource& source) {
  if (source.bias.empty()) return {};
  const WeightShape& shape = source.shape;
  std::vector<float> bias(WeightLayout{shape}.features());
  for (int feature = 0; feature < shape.rows; ++feature) {
    bias[feature] =
        source.bias[shape.gated ? feature % 2 * shape.outputs() + feature / 2 : feature];
  }
  return bias;
}

}  // namespace sluice::kernels::cuda
