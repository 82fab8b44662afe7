#include "engine/parallel/placement.h"

#include <fmt/format.h>

#include <utility>

#include "base/error.h"
#include "engine/parallel/placement/files.h"

namespace sluice::engine {

Placement::Placement(int ranks, std::vector<Owners> layers, std::string origin)
    : ranks_(ranks), layers_(std::move(layers)), origin_(std::move(origin)) {}

Placement Placement::read(const std::filesystem::path& file, int ranks) {
  return {ranks, read_owners(file, ranks), file.string()};
}

std::string Placement::to_json() const {
  std::string text = fmt::format(R"({{"format":"{}","version":{},"ranks":{},"layers":[)",
                                 kPlacementFormat.name, kPlacementFormat.version, ranks_);
  const char* separator = "";
  for (const Owners& owners : layers_) {
    text += fmt::format("{}\n[{}]", std::exchange(separator, ","), fmt::join(owners, ","));
  }
  return text + "\n]}\n";
}

void Placement::check_layers(int layers) const {
  if (layers_.empty() || std::ssize(layers_) == layers) return;
  throw Error("{} places {} layers, but the model has {}", origin_, layers_.size(), layers);
}

std::vector<int> Placement::held_by(int rank, int layer, int experts) const {
  check_enough(layer, experts, ranks_);
  if (layer >= std::ssize(layers_) && !layers_.empty()) {
    throw Error("{} places {} layers, but the model has more", origin_, layers_.size());
  }
  const Owners owners = layers_.empty() ? round_robin(experts, ranks_) : layers_[layer];
  if (std::ssize(owners) != experts) {
    throw Error("{} places {} experts in layer {}, but the model has {}", origin_, owners.size(),
                layer, experts);
  }
  std::vector<int> held;
  for (int expert = 0; expert < experts; ++expert) {
    if (owners[expert] == rank) held.push_back(expert);
  }
  return held;
}

void Placement::check_enough(int layer, int experts, int ranks) {
  if (experts >= ranks) return;
  throw Error("layer {} has {} experts, too few to give each of {} ranks a whole one", layer,
              experts, ranks);
}

Placement::Owners Placement::round_robin(int experts, int ranks) {
  Owners owners(experts);
  for (int expert = 0; expert < experts; ++expert) owners[expert] = expert % ranks;
  return owners;
}

}  // namespace sluice::engine
