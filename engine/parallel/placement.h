// Which rank holds each expert, when ranks hold whole experts. docs/experts.md describes the file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sluice::engine {

// A rank here is one of a stage's tensor-parallel ranks. Layers have the whole model's numbers.
class Placement {
 public:
  using Owners = std::vector<int>;  // a rank for each expert; empty in a dense layer

  // Round-robin, for any model.
  explicit Placement(int ranks) : ranks_(ranks) {}
  Placement(int ranks, std::vector<Owners> layers, std::string origin = "the placement");

  // Throws Error if the file is malformed, or is for another number of ranks.
  static Placement read(const std::filesystem::path& file, int ranks);
  // The file's text, which is the same however a file that was read had been laid out.
  std::string to_json() const;

  // Throws Error if the placement is for a model with another number of layers.
  void check_layers(int layers) const;
  // Of a layer's `experts`, those that `rank` holds: at least one, in ascending order. Throws Error
  // if the placement is for another number of them, or if they are fewer than the ranks.
  std::vector<int> held_by(int rank, int layer, int experts) const;

  static void check_enough(int layer, int experts, int ranks);  // or throws Error
  static Owners round_robin(int experts, int ranks);

 private:
  int ranks_;
  std::vector<Owners> layers_;  // empty for round-robin
  std::string origin_;          // begins its errors
};

}  // namespace sluice::engine
