// AWQ's GEMM layout, as AutoAWQ writes it. With K inputs, N outputs and G groups:
//
//   qweight  I32 [K, N / 8]
//   qzeros   I32 [G, N / 8]
//   scales   [G, N]

#include <algorithm>

#include "base/types.h"
#include "engine/checkpoint/quantized/method.h"

namespace sluice::engine::quantized {
namespace {

std::vector<std::int8_t> read_zeros(const RawTensor& tensor, int rows) {
  const std::vector words = elements_of<std::uint32_t>(transposed(tensor));
  const std::size_t groups = tensor.shape[0];
  std::vector<std::int8_t> zeros(rows * groups);
  for (int row = 0; row < rows; ++row) {
    for (std::size_t group = 0; group < groups; ++group) {
      const int code = words[row / 8 * groups + group] >> awq_shift(row) & 15;
      zeros[row * groups + group] = kernels::integer_code(4).steps(code);
    }
  }
  return zeros;
}

class Awq final : public Method {
 public:
  explicit Awq(const Config& settings) {
    for (const char* key : {"version", "format", "checkpoint_format"}) {
      settings.one_of(key, {"gemm"}, "gemm");
    }
    if (settings.has("rotation")) settings.reject("rotation", "is not supported");
    // quant_config.json has the older names.
    const char* bits = settings.has("w_bit") ? "w_bit" : "bits";
    if (settings.size(bits) != 4) settings.reject(bits, "must be 4");
    const char* group = settings.has("q_group_size") ? "q_group_size" : "group_size";
    tile_.cols = std::max(settings.integer(group, std::nullopt, -1), 0);
  }

  PackedMatrix take(const Module& module) override {
    const std::int64_t groups = tile_.grid(module)[1];
    const int words = ceil_div(module.rows, 8);
    return {.codes = awq_codes(transposed(module.take("qweight", kI32, {module.cols, words}))),
            .tile = tile_,
            .scales = transposed(module.take("scales", kFloats, {groups, module.rows})),
            .zeros = read_zeros(module.take("qzeros", kI32, {groups, words}), module.rows)};
  }

 private:
  Tile tile_;
};

}  // namespace

std::unique_ptr<Method> make_awq(const Config& settings) { return std::make_unique<Awq>(settings); }

}  // namespace sluice::engine::quantized
