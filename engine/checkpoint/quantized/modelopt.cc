// NVIDIA Model Optimizer's exports. Its global scales multiply, where compressed-tensors' divide.

#include "engine/checkpoint/quantized/method.h"

namespace sluice::engine::quantized {
namespace {

using kernels::kE2M1;
using kernels::kE4M3;
using kernels::ScaleType;

std::string_view read_algorithm(const Config& settings) {
  const std::string_view algorithm = settings.one_of(
      "quant_algo",
      {"fp8", "fp8_per_channel_per_token", "mxfp8", "nvfp4", "nvfp4_awq", "w4a16_nvfp4"});
  if (algorithm.find("nvfp4") != std::string_view::npos &&
      settings.size("group_size", kNvfp4Tile.cols) != kNvfp4Tile.cols) {
    settings.reject("group_size", "must be 16 for NVFP4");
  }
  return algorithm;
}

PackedMatrix take_as(std::string_view algorithm, const Module& module) {
  PackedMatrix matrix;
  if (algorithm == "fp8") {
    matrix = take_float_matrix(module, kE4M3, kPerTensor, kFloats);
    matrix.activations = {.code = kE4M3, .fixed_scale = module.take_scale("input_scale")};
  } else if (algorithm == "fp8_per_channel_per_token") {
    matrix = take_float_matrix(module, kE4M3, kPerRow, kFloats);
    matrix.activations = {.code = kE4M3};
  } else if (algorithm == "mxfp8") {
    matrix = take_float_matrix(module, kE4M3, kMxTile, kE8M0);
    matrix.activations = {kE4M3, kMxTile.cols, ScaleType::kE8M0};
  } else {
    matrix = take_float_matrix(module, kE2M1, kNvfp4Tile, kF8);
    matrix.factor = module.take_scale("weight_scale_2");
    if (algorithm != "w4a16_nvfp4") {
      matrix.activations = {kE2M1, kNvfp4Tile.cols, ScaleType::kF8,
                            module.take_scale("input_scale")};
    }
  }
  // AWQ's scales are folded into the norm before them, where there is one.
  if (module.find("pre_quant_scale")) {
    matrix.input_scales = module.take_scales("pre_quant_scale", module.cols);
  }
  return matrix;
}

class ModelOpt final : public Method {
 public:
  explicit ModelOpt(Config settings) : settings_(std::move(settings)) {
    if (settings_.has("quant_algo") && !is_mixed()) read_algorithm(settings_);
  }

  PackedMatrix take(const Module& module) override {
    const Config own =
        is_mixed() ? settings_.object("quantized_layers").object(module.name) : settings_;
    return take_as(read_algorithm(own), module);
  }

  // config.json has an object for FP8, and any other algorithm's name.
  bool kv_scales_suit_fp8() const override {
    return settings_.text("kv_cache_quant_algo", "FP8") == "FP8" &&
           !settings_.is_text("kv_cache_scheme");
  }

 private:
  bool is_mixed() const { return settings_.text("quant_algo", "") == "MIXED_PRECISION"; }

  Config settings_;
};

}  // namespace

std::unique_ptr<Method> make_modelopt(const Config& settings) {
  return std::make_unique<ModelOpt>(settings);
}

}  // namespace sluice::engine::quantized
