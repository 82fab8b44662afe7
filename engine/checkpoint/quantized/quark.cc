// AMD Quark's exports of the MX formats, and of FP8. Narrow floats are streams of codes in U8.

#include <fnmatch.h>

#include "base/log.h"
#include "engine/checkpoint/quantized/method.h"

namespace sluice::engine::quantized {
namespace {

using kernels::ActivationFormat;
using kernels::CodeType;

struct TensorSpec {
  CodeType code;
  Tile tile;  // for inputs, a row is a token
  bool dynamic = false;

  bool is_mx() const { return tile.cols > 0; }
  bool operator==(const TensorSpec&) const = default;
};

TensorSpec read_spec(const Config& spec) {
  const std::string_view dtype = spec.one_of("dtype", {"fp4", "fp6_e2m3", "fp6_e3m2", "fp8_e4m3"});
  const CodeType code = dtype == "fp4"        ? kernels::kE2M1
                        : dtype == "fp6_e2m3" ? kernels::kE2M3
                        : dtype == "fp6_e3m2" ? kernels::kE3M2
                                              : kernels::kE4M3;
  const bool dynamic = spec.flag("is_dynamic", false);
  const std::string_view scheme =
      code.bits < 8 ? spec.one_of("qscheme", {"per_group"})
                    : spec.one_of("qscheme", {"per_channel", "per_group", "per_tensor"});
  if (scheme != "per_group") return {code, scheme == "per_tensor" ? kPerTensor : kPerRow, dynamic};
  spec.one_of("scale_format", {"e8m0"});
  if (spec.size("group_size") != kMxTile.cols) spec.reject("group_size", "must be 32");
  return {code, kMxTile, dynamic};
}

struct LayerSpec {
  TensorSpec weight;
  std::optional<TensorSpec> inputs;

  bool operator==(const LayerSpec&) const = default;
};

LayerSpec read_layer(const Config& layer) {
  if (layer.has("bias")) layer.reject("bias", "is not supported: biases must be unquantized");
  // Static scales on outputs are the KV cache's, and any others are left over as tensors.
  if (layer.has("output_tensors") && read_spec(layer.object("output_tensors")).dynamic) {
    layer.reject("output_tensors", "is not supported, except with the KV cache's fixed scales");
  }
  LayerSpec spec{read_spec(layer.object("weight"))};
  if (spec.weight.tile == kPerRow && layer.object("weight").integer("ch_axis", 0, -2) != 0) {
    layer.object("weight").reject("ch_axis", "must be 0");
  }
  if (layer.has("input_tensors")) {
    const Config inputs = layer.object("input_tensors");
    spec.inputs = read_spec(inputs);
    if (!spec.inputs->dynamic && spec.inputs->tile != kPerTensor) {
      inputs.reject("is_dynamic", "is not supported, except per tensor");
    }
  }
  return spec;
}

class Quark final : public Method {
 public:
  explicit Quark(Config settings) : settings_(std::move(settings)) {
    settings_.object("export").one_of("weight_format", {"real_quantized"}, "real_quantized");
    if (!settings_.has("algo_config")) return;
    for (const Config& algorithm : settings_.objects("algo_config")) {
      // These change only the stored numbers. Rotations may have to run with the model.
      algorithm.one_of("name", {"autosmoothquant", "awq", "gptaq", "gptq", "qronos", "smooth"});
    }
  }

  PackedMatrix take(const Module& module) override {
    const auto [weight, inputs] = spec_of(module.name);
    PackedMatrix matrix = take_float_matrix(module, weight.code, weight.tile,
                                            weight.is_mx() ? Dtypes(kE8M0) : Dtypes(kFloats));
    if (inputs) matrix.activations = take_activations(module, *inputs);
    return matrix;
  }

 private:
  LayerSpec spec_of(const std::string& module) const {
    const Config by_name = settings_.object("layer_quant_config");
    if (by_name.has(module)) return read_layer(by_name.object(module));
    // Quark used the first glob that matched, but saving sorts them.
    std::optional<LayerSpec> spec;
    for (const std::string& glob : by_name.keys()) {
      if (::fnmatch(glob.c_str(), module.c_str(), 0) != 0) continue;
      const LayerSpec own = read_layer(by_name.object(glob));
      if (spec && own != *spec) by_name.reject(glob, "contradicts another entry about " + module);
      spec = own;
    }
    if (spec) return *spec;
    const Config by_type = settings_.object("layer_type_quant_config");
    return read_layer(by_type.has("Linear") ? by_type.object("Linear")
                                            : settings_.object("global_quant_config"));
  }

  std::optional<ActivationFormat> take_activations(const Module& module, const TensorSpec& spec) {
    if (spec.code.bits == 6) {
      if (!warned_) log::warning("the checkpoint's 6-bit rounding of activations is left out");
      warned_ = true;
      return std::nullopt;
    }
    if (spec.is_mx()) return ActivationFormat{spec.code, spec.tile.cols, kernels::ScaleType::kE8M0};
    return ActivationFormat{.code = spec.code,
                            .fixed_scale = spec.dynamic ? 0 : module.take_scale("input_scale")};
  }

  Config settings_;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Method> make_quark(const Config& settings) {
  return std::make_unique<Quark>(settings);
}

}  // namespace sluice::engine::quantized
