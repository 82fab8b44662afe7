// E4M3 weights with a scale for each block, as in DeepSeek-V3 and Qwen3, or for the whole tensor.

#include "engine/checkpoint/quantized/method.h"

namespace sluice::engine::quantized {
namespace {

constexpr std::array<std::string_view, 5> kScaleTypes{"BF16", "F16", "F32", "F8_E8M0", "U8"};

class Fp8 final : public Method {
 public:
  explicit Fp8(const Config& settings)
      : is_static_(settings.one_of("activation_scheme", {"dynamic", "static"}, "dynamic") ==
                   "static"),
        powers_of_two_(settings.one_of("scale_fmt", {"float", "ue8m0"}, "float") == "ue8m0") {
    settings.one_of("fmt", {"e4m3"}, "e4m3");
    if (settings.has("weight_block_size")) {
      const std::vector<int> block = settings.sizes("weight_block_size", 2);
      tile_ = {block[0], block[1]};
    }
  }

  // vLLM's and transformers' names differ. Despite its name, weight_scale_inv multiplies.
  PackedMatrix take(const Module& module) override {
    const bool vllm_names = module.find("weight_scale") != nullptr;
    PackedMatrix matrix = take_float_matrix(module, kernels::kE4M3, tile_, kScaleTypes,
                                            vllm_names ? "weight_scale" : "weight_scale_inv");
    if (is_static_) {
      const char* scale =
          vllm_names || module.find("input_scale") ? "input_scale" : "activation_scale";
      matrix.activations = {.code = kernels::kE4M3, .fixed_scale = module.take_scale(scale)};
    } else {
      matrix.activations = {kernels::kE4M3, tile_.cols,
                            powers_of_two_ ? kernels::ScaleType::kE8M0 : kernels::ScaleType::kF32};
    }
    return matrix;
  }

 private:
  bool is_static_;
  bool powers_of_two_;
  Tile tile_ = kPerTensor;
};

}  // namespace

std::unique_ptr<Method> make_fp8(const Config& settings) { return std::make_unique<Fp8>(settings); }

}  // namespace sluice::engine::quantized
