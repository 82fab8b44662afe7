#include "kernels/cpu/weights.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "kernels/cpu/code_strips.h"

namespace sluice::kernels::cpu {
namespace {

struct RowRange {
  int first;
  int count;
};

RowRange rows_of_half(const StripLayout& layout, int strip, int half) {
  const WeightShape& shape = layout.shape;
  const int output = strip * layout.outputs_per_strip() + (shape.gated ? 0 : half * kLanes);
  return {output + (shape.gated ? half * shape.outputs() : 0),
          std::clamp(shape.outputs() - output, 0, kLanes)};
}

// Writes whole lines at a time: the strip's memory is fresh, and its rows are in the cache.
template <class Element>
void transpose(const StripLayout& layout, const std::byte* rows, std::byte* strip) {
  std::array<const std::byte*, kStripRows> row_at_place{};
  for (int row = 0; row < kStripRows; ++row) {
    row_at_place[place_in_line(layout.shape.type == DType::kBF16, row)] =
        rows + row * layout.shape.row_bytes();
  }
  for (std::size_t offset = 0; offset < layout.shape.row_bytes(); offset += sizeof(Element)) {
#pragma GCC unroll 32
    for (const std::byte* row : row_at_place) {
      std::memcpy(strip, row + offset, sizeof(Element));
      strip += sizeof(Element);
    }
  }
}

std::size_t strip_bytes(const WeightShape& shape) {
  return shape.quantization ? CodeLayout(shape).strip_bytes() : StripLayout{shape}.strip_bytes();
}

void pack_strip(const WeightSource& source, int strip, std::span<std::byte> staging,
                Weight& weight) {
  const StripLayout layout{source.shape};
  const std::size_t row_bytes = source.shape.row_bytes();
  for (int half = 0; half < 2; ++half) {
    const auto [first, count] = rows_of_half(layout, strip, half);
    const std::span<std::byte> rows =
        staging.subspan(half * kLanes * row_bytes, kLanes * row_bytes);
    std::ranges::fill(rows.subspan(count * row_bytes), std::byte{0});
    if (count == 0) continue;
    source.read(first, rows.first(count * row_bytes));
    if (!source.bias.empty()) {
      std::ranges::copy(source.bias.subspan(first, count),
                        weight.bias.data<float>() + strip * kStripRows + half * kLanes);
    }
  }
  std::byte* out = weight.data.data() + strip * strip_bytes(source.shape);
  if (source.shape.quantization) {
    const CodeLayout codes(source.shape);
    for (int row = 0; row < kStripRows; ++row) {
      pack_codes(codes, {codes.format, source.shape.cols, &staging[row * row_bytes]}, row, out);
    }
  } else if (size_of(source.shape.type) == 2) {
    transpose<std::uint16_t>(layout, staging.data(), out);
  } else {
    transpose<std::uint32_t>(layout, staging.data(), out);
  }
}

std::size_t weight_bytes(const WeightShape& shape) {
  return StripLayout{shape}.strips() * strip_bytes(shape);
}

// A small weight would waste much of its last page.
Buffer allocate(std::size_t bytes, Device& device, HugePages& pages) {
  return bytes < (64 << 10) ? device.allocate(bytes) : pages.allocate(bytes);
}

// All but the contents of `data` and of the bias.
Weight start_weight(const WeightSource& source, Buffer data, Device& device) {
  const std::size_t biases =
      source.bias.empty() ? 0 : StripLayout{source.shape}.strips() * kStripRows;
  Weight weight{source.shape, std::move(data), device.allocate(biases * sizeof(float))};
  device.upload(source.inputs, weight);
  return weight;
}

void pack_strips(std::span<const WeightSource> sources, std::span<Weight> weights,
                 ThreadPool& pool) {
  const WeightShape& shape = sources.front().shape;
  const int strips = StripLayout{shape}.strips();
  std::vector<std::vector<std::byte>> staging(pool.size());
  pool.run(static_cast<int>(sources.size()) * strips, [&](int task, int worker) {
    staging[worker].resize(kStripRows * shape.row_bytes());
    pack_strip(sources[task / strips], task % strips, staging[worker], weights[task / strips]);
  });
}

}  // namespace

Weight pack_weight(const WeightSource& source, Device& device, HugePages& pages, ThreadPool& pool) {
  Weight weight = start_weight(source, allocate(weight_bytes(source.shape), device, pages), device);
  pack_strips({&source, 1}, {&weight, 1}, pool);
  return weight;
}

ExpertWeights pack_experts(std::span<const WeightSource> sources, Device& device, HugePages& pages,
                           ThreadPool& pool) {
  const std::size_t bytes = weight_bytes(sources.front().shape);
  ExpertWeights experts{.share_inputs = share_inputs(sources),
                        .storage = allocate(sources.size() * bytes, device, pages)};
  for (const WeightSource& source : sources) {
    SLUICE_CHECK(are_alike(source.shape, sources.front().shape));
    experts.each.push_back(
        start_weight(source, experts.storage.borrow(experts.count() * bytes, bytes), device));
  }
  pack_strips(sources, experts.each, pool);
  return experts;
}

void embed_row(const Embed& op, int index) {
  const Weight& weight = *op.table;
  const int row = op.ids[index] < 0 ? op.chosen[~op.ids[index]] : op.ids[index];
  float* out = op.out.row(index);
  SLUICE_CHECK(row >= 0 && row < weight.shape.rows && !weight.shape.gated);
  const WeightShape& shape = weight.shape;
  const std::byte* strip = weight.data.data() + row / kStripRows * strip_bytes(shape);
  const auto fill = [&](const auto& weight_at) {
    for (int col = 0; col < shape.cols; ++col) {
      const float value = op.scale * weight_at(col);
      out[col] = op.accumulate ? out[col] + value : value;
    }
  };
  if (shape.quantization) {
    const CodeLayout layout(shape);
    SLUICE_CHECK(layout.format.outliers == 0 && layout.format.rotation == 0);
    return fill([&](int col) { return coded_weight(layout, strip, row % kStripRows, col); });
  }
  const std::size_t size = size_of(shape.type);
  const int place = place_in_line(shape.type == DType::kBF16, row % kStripRows);
  fill([&](int col) {
    float value = 0;
    decode(shape.type, {strip + (col * kStripRows + place) * size, size}, {&value, 1});
    return value;
  });
}

}  // namespace sluice::kernels::cpu
