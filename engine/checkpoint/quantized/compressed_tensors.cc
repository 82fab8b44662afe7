// compressed-tensors, the format of llm-compressor. Tensors have a row per output.

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "engine/checkpoint/quantized/method.h"
#include "engine/checkpoint/quantized/transforms.h"

namespace sluice::engine::quantized {
namespace {

using kernels::ActivationFormat;
using kernels::CodeType;
using kernels::ScaleType;

constexpr std::array<std::string_view, 1> kI64{"I64"};

// How weights or activations are quantized.
struct Arguments {
  CodeType code;
  Tile tile;  // for activations, a row is a token
  bool symmetric = true;
  bool dynamic = false;
  bool act_order = false;
  bool global_scale = false;  // over E4M3 scales, as in NVFP4
  bool mx = false;

  // Whether activations can be rounded so. If not, they keep their precision.
  bool suits_kernels() const { return symmetric && code != kernels::kE2M3; }
};

CodeType read_code(const Config& settings) {
  const int bits = settings.size("num_bits", 8);
  if (settings.one_of("type", {"float", "int"}, "int") == "int") {
    if (bits < 2 || bits > 8) settings.reject("num_bits", "must be from 2 to 8");
    return kernels::integer_code(bits);
  }
  for (const CodeType code : {kernels::kE2M1, kernels::kE2M3, kernels::kE4M3}) {
    if (code.bits == bits) return code;
  }
  settings.reject("num_bits", "must be 4, 6 or 8 for floats");
}

Arguments read_arguments(const Config& settings) {
  Arguments args{.code = read_code(settings), .symmetric = settings.flag("symmetric", true)};
  const int group = settings.integer("group_size", 0, -1);
  const std::string_view implied = group > 0 ? "group" : group < 0 ? "channel" : "tensor";
  const std::string_view strategy = settings.one_of(
      "strategy", {"block", "channel", "group", "tensor", "tensor_group", "token"}, implied);
  if (strategy == "block") {
    const std::vector<int> block = settings.sizes("block_structure", 2);
    args.tile = {block[0], block[1]};
  } else if (strategy.ends_with("group")) {
    args.tile = {1, settings.size("group_size")};
  } else {
    args.tile = strategy == "tensor" ? kPerTensor : kPerRow;
  }
  args.dynamic = settings.is_text("dynamic") ? settings.one_of("dynamic", {"local"}) == "local"
                                             : settings.flag("dynamic", false);
  args.act_order = settings.is_text("actorder") ? settings.text("actorder") == "group" ||
                                                      settings.text("actorder") == "dynamic"
                                                : settings.flag("actorder", false);
  args.global_scale = strategy == "tensor_group";
  args.mx = !args.code.is_integer() && group == kMxTile.cols && !args.global_scale &&
            (args.code.bits < 8 || settings.text("scale_dtype", "") == "torch.uint8");
  return args;
}

struct Scheme {
  Targets targets;
  std::string_view format;
  Arguments weights;
  std::optional<Arguments> inputs;
};

// Whether the format can hold such codes.
bool holds(std::string_view format, CodeType code) {
  if (format == "naive-quantized") return code.is_integer() || code == kernels::kE4M3;
  if (format == "pack-quantized" || format == "int-quantized") return code.is_integer();
  if (format == "mxfp6-pack-quantized") return code == kernels::kE2M3;
  return code == (format.ends_with("fp4-pack-quantized") ? kernels::kE2M1 : kernels::kE4M3);
}

Scheme read_scheme(const Config& group, const Config& top) {
  const Config& stated = group.has("format") ? group : top;
  Scheme scheme{
      Targets(group, "targets"),
      stated.one_of("format", {"float-quantized", "int-quantized", "mxfp4-pack-quantized",
                               "mxfp6-pack-quantized", "mxfp8-quantized", "naive-quantized",
                               "nvfp4-pack-quantized", "pack-quantized"}),
      read_arguments(group.object("weights"))};
  const Arguments& weights = scheme.weights;
  if (!holds(scheme.format, weights.code)) {
    stated.reject("format", "cannot hold weights of " + weights.code.name());
  }
  if (!weights.symmetric && !weights.code.is_integer()) {
    group.object("weights").reject("symmetric", "is not supported for floats");
  }
  if (!group.has("input_activations")) return scheme;

  const Config inputs = group.object("input_activations");
  scheme.inputs = read_arguments(inputs);
  if (!scheme.inputs->dynamic && !scheme.inputs->global_scale &&
      scheme.inputs->tile != kPerTensor) {
    inputs.reject("strategy", "is not supported with static scales");
  }
  if (!scheme.inputs->suits_kernels()) {
    log::warning("the checkpoint's asymmetric or 6-bit rounding of activations is left out");
  }
  return scheme;
}

Codes take_codes(const Module& module, const Scheme& scheme) {
  const CodeType type = scheme.weights.code;
  if (!type.is_integer()) {
    return take_float_codes(module, type.bits == 8 ? "weight" : "weight_packed", type);
  }
  const Shape shape{module.rows, module.cols};
  if (scheme.format != "pack-quantized") {
    return signed_codes(module.take("weight", kI8, shape), type.bits);
  }
  const Shape words{module.rows, stream_words(module.cols, type.bits)};
  Codes codes = stream_codes(module.take("weight_packed", kI32, words), type, module.cols);
  const RawTensor stated = module.take("weight_shape", kI64, {2});
  if (const Shape extents = elements_of<std::int64_t>(stated); extents != shape) {
    throw Error("{} holds {}, but config.json calls for {}", stated.origin, extents, shape);
  }
  return codes;
}

// Packed weights have their zero points packed too, along the outputs, except in early versions.
std::vector<std::int8_t> take_zeros(const Module& module, const Arguments& weights) {
  const Shape grid = weights.tile.grid(module);
  const CodeType type = weights.code;
  const Safetensors::Entry* entry = module.find("weight_zero_point");
  if (entry != nullptr && entry->dtype == "I32" && weights.tile.rows == 1) {
    const RawTensor words =
        module.take("weight_zero_point", kI32, {stream_words(module.rows, type.bits), grid[1]});
    return unpack_zeros(elements_of<std::uint32_t>(transposed(words)), type.bits, module.rows);
  }
  const RawTensor stored = module.take("weight_zero_point", kI8, grid);
  std::vector zeros = elements_of<std::int8_t>(stored);
  const auto [lowest, largest] = std::ranges::minmax(zeros);
  if (lowest < type.lowest() || largest > type.largest()) {
    throw Error("{} holds a value that is no {}", stored.origin, type.name());
  }
  return zeros;
}

std::optional<ActivationFormat> take_activations(const Module& module, const Arguments& inputs) {
  if (!inputs.suits_kernels()) {
    for (const char* unused : {"input_scale", "input_zero_point"}) {
      module.tensors.drop(module.path(unused));
    }
    return std::nullopt;
  }
  module.tensors.drop_if_zero(module.path("input_zero_point"));
  // A dynamic scale for the whole tensor would depend on the batch, so each token gets its own.
  ActivationFormat format{inputs.code, inputs.tile.cols};
  if (inputs.global_scale) {
    format.scale = ScaleType::kF8;
    format.fixed_scale = 1 / module.take_scale("input_global_scale");
  } else if (inputs.mx) {
    format.scale = ScaleType::kE8M0;
  } else if (!inputs.dynamic) {
    format.fixed_scale = module.take_scale("input_scale");
  }
  return format;
}

PackedMatrix take_as(const Scheme& scheme, const Module& module) {
  const Arguments& weights = scheme.weights;
  const Dtypes scale_types = scheme.format.starts_with("mx")      ? Dtypes(kE8M0)
                             : scheme.format.starts_with("nvfp4") ? Dtypes(kF8)
                                                                  : Dtypes(kFloats);
  PackedMatrix matrix{
      .codes = take_codes(module, scheme),
      .tile = weights.tile,
      .scales = module.take("weight_scale", scale_types, weights.tile.grid(module))};
  if (weights.symmetric) {
    module.tensors.drop_if_zero(module.path("weight_zero_point"));
  } else {
    matrix.zeros = take_zeros(module, weights);
  }
  if (weights.global_scale) matrix.factor = 1 / module.take_scale("weight_global_scale");
  if (weights.act_order) matrix.order = take_column_order(module, "weight_g_idx", weights.tile);
  if (scheme.inputs) matrix.activations = take_activations(module, *scheme.inputs);
  return matrix;
}

class CompressedTensors final : public Method {
 public:
  explicit CompressedTensors(const Config& settings)
      : settings_(settings),
        ignored_(settings, "ignore"),
        transforms_(settings.object("transform_config")) {
    settings.object("sparsity_config").one_of("format", {"dense"}, "dense");
    const Config groups = settings.object("config_groups");
    for (const std::string& name : groups.keys()) {
      const Config group = groups.object(name);
      if (group.has("output_activations")) group.reject("output_activations", "is not supported");
      if (group.has("weights")) {
        schemes_.push_back(read_scheme(group, settings));
      } else {
        inputs_only_.emplace_back(group, "targets");
      }
    }
  }

  PackedMatrix take(const Module& module) override {
    PackedMatrix matrix = take_as(scheme_of(module.name), module);
    transforms_.apply(module, matrix);
    return matrix;
  }

  void check_unquantized(const Module& module) const override {
    const auto refuse = [&](const char* key, const char* action) {
      settings_.reject(key, fmt::format("{} the inputs of {}, which is not supported for a module "
                                        "with unquantized weights",
                                        action, module.name));
    };
    if (transforms_.rotates(module.name)) refuse("transform_config", "rotates");
    if (ignored_.contains(module.name)) return;
    for (const Targets& targets : inputs_only_) {
      if (targets.contains(module.name)) refuse("config_groups", "rounds");
    }
  }

  bool kv_scales_suit_fp8() const override {
    return !settings_.has("kv_cache_scheme") ||
           read_code(settings_.object("kv_cache_scheme")) == kernels::kE4M3;
  }

 private:
  const Scheme& scheme_of(const std::string& module) const {
    const Scheme* best = nullptr;
    std::optional<Targets::Rank> best_rank;
    for (const Scheme& scheme : schemes_) {
      const std::optional<Targets::Rank> rank = scheme.targets.rank(module);
      if (!rank || (best_rank && *best_rank < *rank)) continue;
      best = &scheme;
      best_rank = rank;
    }
    if (best == nullptr || ignored_.contains(module)) {
      settings_.reject(best == nullptr ? "config_groups" : "ignore",
                       fmt::format("leaves {} unquantized, but its tensors are not", module));
    }
    return *best;
  }

  Config settings_;
  Targets ignored_;
  Transforms transforms_;
  std::vector<Scheme> schemes_;
  std::vector<Targets> inputs_only_;  // meant for attention modules, whose scales are the cache's
};

}  // namespace

std::unique_ptr<Method> make_compressed_tensors(const Config& settings) {
  return std::make_unique<CompressedTensors>(settings);
}

}  // namespace sluice::engine::quantized
