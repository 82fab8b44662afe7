// GPTQ, as GPTQModel and AutoGPTQ write it. With K inputs, N outputs and G groups:
//
//   qweight  I32 [K * bits / 32, N]   each column is a stream of codes
//   qzeros   I32 [G, N * bits / 32]   each row is a stream of zero points
//   scales   [G, N]
//   g_idx    I32 [K]                  the group of each input

#include <algorithm>

#include "engine/checkpoint/quantized/method.h"
#include "engine/checkpoint/quantized/name_pattern.h"

namespace sluice::engine::quantized {
namespace {

struct Layout {
  int bits = 0;
  Tile tile;
  bool act_order = false;

  Shape codes_shape(const Module& module) const {
    return {stream_words(module.cols, bits), module.rows};
  }
  Shape scales_shape(const Module& module) const { return {tile.grid(module)[1], module.rows}; }

  bool fits(const Module& module) const {
    const Safetensors::Entry* codes = module.find("qweight");
    const Safetensors::Entry* scales = module.find("scales");
    return codes != nullptr && codes->shape == codes_shape(module) && scales != nullptr &&
           scales->shape == scales_shape(module);
  }
};

Layout read_layout(const Config& settings, const std::optional<Layout>& base) {
  settings.one_of("pack_dtype", {"int32"}, "int32");
  const int bits = settings.size("bits", base ? std::optional(base->bits) : std::nullopt);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    settings.reject("bits", "must be 2, 3, 4 or 8");
  }
  const int group = settings.integer("group_size", base ? base->tile.cols : -1, -1);
  return {bits, {1, std::max(group, 0)}, settings.flag("desc_act", base && base->act_order)};
}

// Version 1 stores each zero point less 1. GPTQModel subtracts from whole words, so that a 0
// borrows from its neighbour, except at 3 bits, where each field wraps around by itself.
std::vector<std::int8_t> read_zeros(const RawTensor& tensor, int bits, int rows, bool is_v1) {
  std::vector words = elements_of<std::uint32_t>(tensor);
  if (is_v1 && bits != 3) {
    const std::uint32_t ones = ~0U / ((1U << bits) - 1);
    for (std::uint32_t& word : words) word += ones;
  }
  std::vector<std::int8_t> zeros = unpack_zeros(words, bits, rows);
  if (is_v1 && bits == 3) {
    for (std::int8_t& zero : zeros) zero = zero == 3 ? -4 : zero + 1;
  }
  return zeros;
}

class Gptq final : public Method {
 public:
  explicit Gptq(const Config& settings) {
    for (const char* key : {"format", "checkpoint_format"}) {
      if (settings.has(key)) is_v1_ = settings.one_of(key, {"gptq", "gptq_v2"}) == "gptq";
    }
    if (settings.flag("is_marlin_format", false)) {
      settings.reject("is_marlin_format", "is not supported; use the plain GPTQ checkpoint");
    }
    if (settings.has("rotation")) settings.reject("rotation", "is not supported");
    base_ = read_layout(settings, std::nullopt);

    const Config dynamic = settings.object("dynamic");
    for (const std::string& key : dynamic.keys()) {
      if (key.starts_with("-:")) continue;  // leaves modules unquantized
      overrides_.push_back({NamePattern(key.substr(key.starts_with("+:") ? 2 : 0), dynamic, key),
                            read_layout(dynamic.object(key), base_)});
    }
  }

  PackedMatrix take(const Module& module) override {
    const Layout layout = layout_of(module);
    const RawTensor codes = module.take("qweight", kI32, layout.codes_shape(module));
    const RawTensor scales = module.take("scales", kFloats, layout.scales_shape(module));
    const RawTensor zeros =
        module.take("qzeros", kI32, {scales.shape[0], stream_words(module.rows, layout.bits)});
    // AutoGPTQ gives a bias of zeros to layers that have none.
    module.tensors.drop_if_zero(module.path("bias"));
    PackedMatrix matrix{
        .codes = stream_codes(transposed(codes), kernels::integer_code(layout.bits), module.cols),
        .tile = layout.tile,
        .scales = transposed(scales),
        .zeros = read_zeros(zeros, layout.bits, module.rows, is_v1_)};
    if (layout.act_order || module.find("g_idx")) {
      matrix.order = take_column_order(module, "g_idx", layout.tile);
    }
    return matrix;
  }

 private:
  struct Override {
    NamePattern modules;
    Layout layout;
  };

  // The quantizer used the first override that matched, but transformers sorts their keys when it
  // saves them. So of those that match, take one that the tensors bear out.
  Layout layout_of(const Module& module) const {
    std::optional<Layout> chosen;
    for (const auto& [modules, layout] : overrides_) {
      if (modules.matches(module.name) && (!chosen || layout.fits(module))) chosen = layout;
    }
    return chosen.value_or(base_);
  }

  bool is_v1_ = true;
  Layout base_;
  std::vector<Override> overrides_;
};

}  // namespace

std::unique_ptr<Method> make_gptq(const Config& settings) {
  return std::make_unique<Gptq>(settings);
}

}  // namespace sluice::engine::quantized
