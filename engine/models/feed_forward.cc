#include "engine/models/feed_forward.h"

#include <fmt/core.h>

#include <algorithm>

namespace sluice::engine {
namespace {

// Families spell it either way, and transformers v5 respells some when it saves them.
int read_expert_count(const Config& config) {
  const char* key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  const int count = config.size(key);
  if (config.size("num_local_experts", count) != count) {
    config.reject("num_local_experts", fmt::format("disagrees with num_experts ({})", count));
  }
  if (count > kernels::kMaxExperts) {
    config.reject(key, fmt::format("is not supported; a layer may have up to {} experts",
                                   kernels::kMaxExperts));
  }
  return count;
}

// A list is ours. It has an entry for every layer, and those of dense layers mean nothing.
int read_active_count(const Config& config, int layer, int experts) {
  constexpr std::string_view kKey = "num_experts_per_tok";
  const bool by_layer = config.is_list(kKey);
  if (by_layer && std::ssize(config.counts(kKey)) != config.size("num_hidden_layers")) {
    config.reject(kKey, "must be one number, or have one entry per layer");
  }
  const int active = by_layer ? config.counts(kKey)[layer] : config.size(kKey);
  if (active >= 1 && active <= std::min(experts, kernels::kMaxActiveExperts)) return active;

  const std::string entry = by_layer ? fmt::format("is {} for layer {}, but ", active, layer) : "";
  const std::string limit =
      experts <= kernels::kMaxActiveExperts
          ? fmt::format("the {} experts that a layer has", experts)
          : fmt::format("{}, the most that is supported", kernels::kMaxActiveExperts);
  config.reject(kKey, fmt::format("{}must be from 1 to {}", entry, limit));
}

const std::string& find_router(const WeightLoader& loader, const std::string& layer,
                               const std::vector<std::string>& names) {
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return loader.contains(layer + name); });
  return found == names.end() ? names.front() : *found;
}

}  // namespace

Mlp load_mlp(WeightLoader& loader, const FeedForwardSite& site, const std::string& module,
             int width) {
  const std::string name = site.layer + module;
  const WeightLoader::Part down{
      .module = name + ".down_proj", .rows = site.hidden, .sensitive = true};
  return loader.mlp({{name + ".gate_proj", width}, {name + ".up_proj", width}}, down,
                    {.norm = site.norm, .bias = site.bias});
}

Mixture load_mixture(const Config& config, WeightLoader& loader, const FeedForwardSite& site,
                     const MixtureVariant& variant) {
  const ExpertDimensions dimensions{.count = read_expert_count(config),
                                    .hidden = site.hidden,
                                    .intermediate = config.size(variant.width_key),
                                    .bias = site.bias};
  Mixture mixture{.routing = variant.routing,
                  .active = read_active_count(config, site.index, dimensions.count)};

  const std::string& router = find_router(loader, site.layer, variant.routers);
  mixture.router = loader.router({site.layer + router, dimensions.count}, site.hidden, site.bias);
  if (!variant.selection_bias.empty()) {
    mixture.selection_bias =
        loader.parameters(site.layer + variant.selection_bias, dimensions.count);
    mixture.routing.bias = mixture.selection_bias.data<float>();
  }

  const std::string block = site.layer + router.substr(0, router.find('.'));
  loader.experts(block, dimensions, *site.norm, mixture);
  return mixture;
}

std::optional<Mlp> load_shared_expert(WeightLoader& loader, const FeedForwardSite& site,
                                      const MixtureVariant& variant) {
  if (!variant.shared) return std::nullopt;
  const SharedExpert& shared = *variant.shared;
  Mlp mlp = load_mlp(loader, site, shared.module, shared.width);
  if (!shared.gate.empty()) {
    mlp.gate = loader.router({site.layer + shared.gate, 1}, site.hidden, /*bias=*/false);
  }
  return mlp;
}

}  // namespace sluice::engine
