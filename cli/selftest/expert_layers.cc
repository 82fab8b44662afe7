#include "cli/selftest/expert_layers.h"

#include <algorithm>

#include "cli/selftest/formats.h"
#include "kernels/harness/cases.h"
#include "kernels/harness/random.h"

namespace sluice::cli::selftest {
namespace {

using namespace kernels;
using namespace kernels::harness;

WeightShape shape_in(std::string_view format, WeightShape shape, const Device& device) {
  if (!format.empty()) {
    shape.quantization = formats_to_test(format, shape.cols, device.profile()).front().as_served;
  }
  return shape;
}

Tensor random_rows(Device& device, const Sizes& sizes, int cols) {
  return {device, Random(0).values(sizes.row_counts.back() * cols, 1), cols};
}

}  // namespace

ExpertLayers::ExpertLayers(Device& device, const Sizes& sizes, const Mixture& mixture,
                           std::string_view format)
    : device_(device),
      sizes_(sizes),
      mixture_(mixture),
      in_(random_rows(device, sizes, mixture.load.hidden)),
      out_(random_rows(device, sizes, mixture.load.hidden)),
      logits_(random_rows(device, sizes, mixture.load.experts)) {
  const auto& [experts, active, hidden, intermediate] = mixture.load;
  const int rows = sizes.row_counts.back();
  shapes_ = {shape_in(format, {DType::kBF16, 2 * intermediate, hidden, true}, device),
             shape_in(format, {DType::kBF16, hidden, intermediate}, device)};
  copies_.resize(sizes.copies_of(experts * expert_bytes()));
  for (auto& [up, down] : copies_) {
    up = load_random_experts(device, shapes_.up, experts, mixture.biases, 0, kWeightPeriod);
    down = load_random_experts(device, shapes_.down, experts, mixture.biases, kMaxExperts,
                               kWeightPeriod);
  }
  layers_.resize(count(1));
  for (std::uint32_t seed = 0; auto& [router, chosen] : layers_) {
    router = load_random_weight(device, {DType::kBF16, experts, hidden}, false, ++seed);
    chosen = device.allocate(sizeof(ExpertId) * rows * active);
  }
  norm_scale_ = device.upload(std::vector<float>(hidden, 1));
  shares_ = device.allocate(sizeof(float) * rows * active);
  device.reserve(
      {.rows = rows, .linear_inputs = hidden, .linear_outputs = experts, .mixture = mixture.load});
}

std::size_t ExpertLayers::expert_bytes() const {
  return shapes_.up.packed_bytes() + shapes_.down.packed_bytes();
}

int ExpertLayers::count(int rows) const {
  const ExpertLoad& load = mixture_.load;
  return sizes_.copies_of(std::min(rows * load.active, load.experts) * expert_bytes());
}

void ExpertLayers::record(int rows) const {
  const int active = mixture_.load.active;
  const Matrix in = in_.matrix().slice(0, rows);
  const Matrix logits = logits_.matrix().slice(0, rows);
  const Norm norm{.scale = norm_scale_.data<float>(), .epsilon = 1e-5F};
  for (int layer = 0; layer < count(rows); ++layer) {
    const auto& [router, chosen] = layers_[layer];
    const auto& [up, down] = copies_[layer % copies_.size()];
    const Assignments assignments{chosen.data<ExpertId>(), active, shares_.data<float>(), active};
    device_.run(Linear{.in = in, .norm = norm, .weight = &router, .out = logits});
    device_.run(Route{logits, {.normalize = true}, assignments});
    device_.run(Experts{in, norm, assignments, &up, mixture_.activation, &down,
                        out_.matrix().slice(0, rows)});
  }
}

std::vector<int> ExpertLayers::rows_per_expert(int layer, int rows) const {
  std::vector<ExpertId> chosen(rows * mixture_.load.active);
  device_.read(layers_[layer].chosen.data(), std::as_writable_bytes(std::span(chosen)));
  std::vector<int> counts(mixture_.load.experts);
  for (const ExpertId expert : chosen) ++counts.at(expert);
  return counts;
}

double ExpertLayers::bytes_per_layer(int rows) const {
  double used = 0;
  for (int layer = 0; layer < count(rows); ++layer) {
    used += mixture_.load.experts - std::ranges::count(rows_per_expert(layer, rows), 0);
  }
  // The input is read, and the output is both read and written.
  return used / count(rows) * expert_bytes() + layers_.front().router.shape.bytes() +
         3.0 * rows * in_.matrix().row_bytes();
}

std::vector<Linear> ExpertLayers::bare_products(int rows) {
  const ExpertLoad& load = mixture_.load;
  if (bare_experts_.empty()) {
    bare_experts_.resize(copies_.size() * load.experts);
    for (auto& [up, down] : bare_experts_) {
      up = load_random_weight(device_, shapes_.up, false, 0, kWeightPeriod);
      down = load_random_weight(device_, shapes_.down, false, 1, kWeightPeriod);
    }
    const int most = sizes_.row_counts.back() * std::max(load.hidden, 2 * load.intermediate);
    bare_in_ = device_.upload(Random(0).values(most, 1), DType::kBF16);
    bare_out_ = device_.allocate(bare_in_.size());
  }

  std::vector<Linear> products;
  for (int layer = 0; layer < count(rows); ++layer) {
    const auto* expert = &bare_experts_[layer % copies_.size() * load.experts];
    for (const int own : rows_per_expert(layer, rows)) {
      const auto& [up, down] = *expert++;
      if (own == 0) continue;
      for (const Weight* weight : {&up, &down}) {
        products.push_back({.in = {bare_in_.data(), own, weight->shape.cols, DType::kBF16},
                            .weight = weight,
                            .out = {bare_out_.data(), own, weight->shape.rows, DType::kBF16}});
      }
    }
  }
  return products;
}

}  // namespace sluice::cli::selftest
