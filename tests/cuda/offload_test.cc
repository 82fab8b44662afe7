#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/device.h"
#include "kernels/cuda/experts/pager.h"
#include "kernels/offload/device.h"
#include "tests/cuda/formats.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;
using offload::OffloadDevice;
using offload::Rates;

constexpr int kRows = 24;
constexpr int kHidden = 72;
constexpr Rates kEvenRace{.fetched_bytes = 1, .cpu_bytes = 1.5, .cpu_multiply_adds = 1e9};
constexpr Rates kSlowBus{.fetched_bytes = 1, .cpu_bytes = 1e9, .cpu_multiply_adds = 1e9};

// Layers that differ in all that a slot has to allow for. The last is one rank's share.
class Layers {
 public:
  explicit Layers(Device& device) : device_(device) {
    for (const ExpertsCase& layer : cases_) {
      for (const WeightShape& shape : {layer.up_shape(), layer.down_shape()}) {
        weights_.push_back(load_random_experts(device, shape, layer.sizes.experts - layer.absent,
                                               layer.bias, 10 * weights_.size(), kWhole,
                                               layer.transforms));
      }
    }
  }

  void reserve() { device_.reserve({.rows = kRows, .mixture = {7, 3, kHidden, 40}}); }

  // The hidden state after one step through all layers. Every other one adds to a matrix apart.
  std::vector<float> run(std::uint32_t seed, int rows, StepKind kind) {
    Random random(seed);
    const Tensor hidden(device_, random.values(rows * kHidden, 2), kHidden);
    const Tensor apart(device_, random.values(rows * kHidden, 2), kHidden);
    const Buffer scale = device_.upload(random.values(kHidden, 2));
    const Buffer shares = device_.upload(random.values(rows * 3, 0.5F));
    std::vector<Buffer> ids;
    for (ExpertsCase layer : cases_) {
      layer.seed = seed;
      layer.rows = rows;
      const std::vector<ExpertId> chosen = layer.chosen();
      ids.push_back(device_.allocate(sizeof(ExpertId) * chosen.size()));
      device_.write(ids.back().data(), std::as_bytes(std::span(chosen)));
    }

    device_.begin(kind);
    for (std::size_t index = 0; index < cases_.size(); ++index) {
      const int active = cases_[index].sizes.active;
      device_.run(Experts{
          .in = (index % 2 == 0 ? hidden : apart).matrix(),
          .norm = Norm{.scale = scale.data<float>(), .epsilon = 1e-2F},
          .assignments = {ids[index].data<ExpertId>(), active, shares.data<float>(), active},
          .up = &weights_[2 * index],
          .activation = Activation::kSilu,
          .down = &weights_[2 * index + 1],
          .out = hidden.matrix(),
          .slots = cases_[index].slots()});
    }
    return hidden.values();
  }

 private:
  Device& device_;
  std::vector<ExpertsCase> cases_{
      {.sizes = {6, 2, kHidden, 40}, .bias = true},
      {.sizes = {5, 3, kHidden, 24}, .quantization = kW4A16, .transforms = Transforms::kOwn},
      {.sizes = {6, 2, kHidden, 40},
       .quantization = kW4A16,
       .transforms = Transforms::kShared,
       .bias = true},
      {.sizes = {7, 3, kHidden, 16}, .absent = 3}};
  std::vector<ExpertWeights> weights_;
};

// The same layers on a GPU that holds them, and on one with slots for so many of its widest.
struct Rig {
  Rig(int cached_layers, const Rates& rates) {
    offloading.open_cache(cached_layers * offloading.least_cache_bytes(), rates);
    resident.reserve();
    offloaded.reserve();
  }

  std::unique_ptr<Device> plain = cuda::make_device();
  std::shared_ptr<Device> gpu = cuda::make_device();
  OffloadDevice offloading{gpu, cuda::make_pager(*gpu), cpu::make_device(2)};
  Layers resident{*plain};
  Layers offloaded{offloading};
};

TEST_CASE("an exact step has the bits of resident experts, whatever the cache held", "[sanitize]") {
  Rig rig(GENERATE(1, 2), kSlowBus);
  std::uint32_t seed = 0;
  for (const int rows : {1, kRows, 2, 1}) {
    const StepKind kind{.decode = rows <= 2};
    ++seed;
    CHECK(same_bits(rig.offloaded.run(seed, rows, kind), rig.resident.run(seed, rows, kind)));
  }
  CHECK(rig.offloading.tally().cached > 0);
  CHECK(rig.offloading.tally().fetched > 0);
  CHECK(rig.offloading.tally().on_cpu == 0);
}

TEST_CASE("other steps share the experts between the CPU and the GPU") {
  const bool even = GENERATE(true, false);
  Rig rig(1, even ? kEvenRace : kSlowBus);
  std::uint32_t seed = 0;
  for (const int rows : {1, kRows, 3}) {
    const std::vector<float> expected = rig.resident.run(++seed, rows, {});
    const std::vector<float> result = rig.offloaded.run(seed, rows, {.exact = false});
    // The CPU does not round to bf16. An expert's part of an output is about 0.1.
    CHECK(std::ranges::equal(result, expected,
                             [](float a, float b) { return std::abs(a - b) < 0.01F; }));
  }
  CHECK(rig.offloading.tally().on_cpu > 0);
  CHECK((rig.offloading.tally().fetched > 0) == even);
  CHECK(same_bits(rig.offloaded.run(0, 2, {}), rig.resident.run(0, 2, {})));
}

}  // namespace
}  // namespace sluice::test
