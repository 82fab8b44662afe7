// The parts of a feed-forward block: a gated MLP, and the one mixture of experts of all families.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/config.h"
#include "engine/models/decoder.h"
#include "engine/models/settings.h"
#include "engine/models/weight_loader.h"

namespace sluice::engine {

// An MLP that every token meets, beside the experts that it is routed to.
struct SharedExpert {
  std::string module;
  int width = 0;
  std::string gate;  // the module whose sigmoid scales its result, if there is one
};

// How a family's mixtures differ from others'. Modules and tensors are named from their layer on.
struct MixtureVariant {
  // As published, and then as transformers v5 may save it. The experts are in the same module.
  std::vector<std::string> routers{"mlp.gate"};
  std::string_view width_key = "intermediate_size";
  kernels::Routing routing;
  std::string selection_bias;  // the tensor for `routing.bias`, if there is one
  std::optional<SharedExpert> shared;
  std::function<bool(int layer)> is_sparse = every_layer;  // the others have a plain MLP
};

struct FeedForwardSite {
  std::string layer;  // "model.layers.3."
  int index = 0;
  int hidden = 0;
  const NormWeights* norm = nullptr;
  bool bias = false;  // of every projection, and of the router
};

Mlp load_mlp(WeightLoader& loader, const FeedForwardSite& site, const std::string& module,
             int width);

Mixture load_mixture(const Config& config, WeightLoader& loader, const FeedForwardSite& site,
                     const MixtureVariant& variant);

std::optional<Mlp> load_shared_expert(WeightLoader& loader, const FeedForwardSite& site,
                                      const MixtureVariant& variant);

}  // namespace sluice::engine
