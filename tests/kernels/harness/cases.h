// Seeded problems that run on any device. The tests, the benchmark and the comparison of
// instruction sets all draw on these.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace sluice::test {

// The same numbers with every compiler and standard library.
class Random {
 public:
  explicit Random(std::uint32_t seed) : engine_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool chance() { return between(0, 1) == 1; }
  int one_of(std::initializer_list<int> values);
  float within(float bound) { return (static_cast<float>(engine_() >> 8) * 0x1p-23F - 1) * bound; }
  std::vector<float> values(std::size_t count, float bound);

 private:
  std::mt19937 engine_;
};

struct LinearCase {
  std::uint32_t seed = 0;
  int rows = 0;
  kernels::WeightShape shape;
  bool bias = false;
  bool norm = false;
  bool centered = false;
  bool accumulate = false;
  kernels::Activation activation = kernels::Activation::kNone;

  static LinearCase random(std::uint32_t seed);
  std::string describe() const;
  double tolerance() const;
  kernels::Weight load_weight(kernels::Device& device) const;
  // Gives the device `rows_at_once` rows in each call.
  std::vector<float> run(kernels::Device& device, int rows_at_once) const;
};

struct AttentionCase {
  std::uint32_t seed = 0;
  kernels::Heads heads;
  std::vector<int> lengths;  // per sequence
  int window = 0;
  bool norm = false;
  bool rope = false;

  static AttentionCase random(std::uint32_t seed);
  std::string describe() const;
  double tolerance() const;
  // Advances all sequences together, by up to `chunk` tokens a step. Sequences follow one another
  // in the result.
  std::vector<float> run(kernels::Device& device, int chunk) const;
};

struct ChoiceCase {
  struct Result {
    kernels::ScoredToken chosen;
    std::vector<kernels::ScoredToken> top;

    bool operator==(const Result&) const = default;
  };

  std::vector<float> logits;
  std::vector<kernels::Adjustment> adjustments;
  kernels::ChoiceRule rule;  // its spans are set by run()
  int alternatives = 0;

  static ChoiceCase random(std::uint32_t seed);
  Result run(kernels::Device& device) const;
};

}  // namespace sluice::test
