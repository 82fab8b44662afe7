#include "kernels/cuda/experts/experts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "kernels/cuda/quantized/tile.h"
#include "kernels/cuda/weights.h"
#include "tests/cuda/architecture.h"
#include "tests/cuda/formats.h"
#include "tests/cuda/multiprocessors.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::cuda;
using namespace kernels::harness;

constexpr StepKind kDecode{.decode = true};

constexpr Quantization kMxfp4 = weight_only(microscaled(kE2M1));
constexpr ExpertsCase kQwen3{.rows = 1, .sizes = {128, 8, 2048, 768}, .norm = true};
constexpr ExpertsCase kMixtral{.rows = 1, .sizes = {8, 2, 4096, 14336}, .norm = true};
constexpr ExpertsCase kGptOss{.rows = 1,
                              .sizes = {32, 4, 2880, 2880},
                              .quantization = kMxfp4,
                              .bias = true,
                              .norm = true,
                              .activation = Activation::kClampedSwiglu};

ExpertsCase with_format(ExpertsCase problem, const std::optional<Quantization>& format) {
  problem.quantization = format;
  return problem;
}

// A case whose memory stays put from step to step, as a model's does.
class Layer {
 public:
  Layer(Device& device, const ExpertsCase& problem, int period = kWhole)
      : up(load_random_experts(device, problem.up_shape(), problem.sizes.experts, problem.bias, 0,
                               period, problem.transforms)),
        down(load_random_experts(device, problem.down_shape(), problem.sizes.experts, problem.bias,
                                 kMaxExperts, period, problem.transforms)),
        device_(device),
        problem_(problem),
        sizes_(problem.sizes),
        shares_(Random(1).values(problem.rows * sizes_.active, 1)),
        before_(Random(2).values(problem.rows * sizes_.hidden, 1)),
        in_(device, Random(3).values(problem.rows * sizes_.hidden, 4), sizes_.hidden),
        out_(device, before_, sizes_.hidden),
        norm_scale_(device.upload(Random(4).values(sizes_.hidden, 4))),
        weights_(device.upload(shares_)),
        ids_(device.allocate(shares_.size() * sizeof(ExpertId))) {
    device.reserve({.rows = problem.rows,
                    .linear_inputs = std::max(sizes_.hidden, sizes_.intermediate),
                    .mixture = sizes_});
    if (problem.norm) norm_ = Norm{.scale = norm_scale_.data<float>(), .epsilon = 1e-2F};
    route(problem.chosen());
  }

  void route(const std::vector<ExpertId>& chosen) {
    chosen_ = chosen;
    device_.write(ids_.data(), std::as_bytes(std::span(chosen_)));
  }

  // Leaves these to another rank.
  void set_absent(const std::set<ExpertId>& absent) {
    slots_.clear();
    for (int id = 0; id < sizes_.experts; ++id) {
      slots_.push_back(absent.contains(id) ? kAbsentExpert : id);
    }
  }

  // All of the output, after a step of the first `rows`.
  std::vector<float> run(int rows, StepKind kind = {}) {
    device_.write(out_.matrix().data, std::as_bytes(std::span(before_)));
    device_.begin(kind);
    device_.run(Experts{.in = in_.matrix().slice(0, rows),
                        .norm = norm_,
                        .assignments = {ids_.data<ExpertId>(), sizes_.active,
                                        weights_.data<float>(), sizes_.active},
                        .up = &up,
                        .activation = problem_.activation,
                        .down = &down,
                        .out = out_.matrix().slice(0, rows),
                        .slots = slots_});
    return out_.values();
  }

  // The same, from two Linears for each expert.
  std::vector<float> run_as_linears(int rows) {
    std::vector<std::vector<float>> results(sizes_.experts);
    for (const ExpertId expert : std::set(chosen_.begin(), chosen_.end())) {
      results[expert] = whole_result_of(expert);
    }
    std::vector<float> out = before_;
    for (int at = 0; at < rows * sizes_.hidden; ++at) {
      const int first = at / sizes_.hidden * sizes_.active;
      float sum = 0;
      for (int pair = first; pair < first + sizes_.active; ++pair) {
        if (!slots_.empty() && slots_[chosen_[pair]] == kAbsentExpert) continue;
        sum = std::fma(results[chosen_[pair]][at], shares_[pair], sum);
      }
      out[at] += sum;
    }
    CHECK(std::ranges::all_of(out, [](float value) { return std::isfinite(value); }));
    return out;
  }

  const ExpertWeights up;
  const ExpertWeights down;

 private:
  std::vector<float> whole_result_of(ExpertId expert) {
    const Tensor middle(device_, std::vector<float>(problem_.rows * sizes_.intermediate),
                        sizes_.intermediate, down.shape().type);
    const Tensor result = Tensor::poisoned(device_, problem_.rows, sizes_.hidden);
    device_.begin({});
    device_.run(Linear{.in = in_.matrix(),
                       .norm = norm_,
                       .weight = &up.each[expert],
                       .activation = problem_.activation,
                       .out = middle.matrix()});
    device_.run(
        Linear{.in = middle.matrix(), .weight = &down.each[expert], .out = result.matrix()});
    return result.values();
  }

  Device& device_;
  ExpertsCase problem_;
  ExpertLoad sizes_;
  std::vector<float> shares_;
  std::vector<float> before_;
  std::vector<ExpertId> chosen_;
  std::vector<ExpertId> slots_;
  Tensor in_;
  Tensor out_;
  Buffer norm_scale_;
  Buffer weights_;
  Buffer ids_;
  std::optional<Norm> norm_;
};

void expect_exact(Device& device, const ExpertsCase& problem) {
  expect_pass(check(device, problem,
                    {.pieces = {problem.rows <= 4 ? 1 : problem.rows / 2 + 1}, .inexact = false}));
}

GroupedPlan plan_on_h100(const ExpertsCase& problem, const WeightShape& shape) {
  return plan_grouped({.architecture = 90, .multiprocessors = kH100Multiprocessors}, shape,
                      problem.sizes.experts, problem.rows * problem.sizes.active);
}

TEST_CASE("experts match the reference on ragged shapes, with the same bits in any batch") {
  const Multiprocessors few(4);
  const auto device = make_device();
  for (std::uint32_t seed = 0; seed < 24; ++seed) {
    expect_exact(*device, ExpertsCase::random(seed, {}, seed % 4 == 0 ? 8 : 1));
  }
}

TEST_CASE("experts of any valid format match the reference, with the same bits in any batch") {
  const Architecture gpu(80);
  const Multiprocessors few(4);
  const auto device = make_device();
  for (std::uint32_t seed = 0; seed < 33; ++seed) {
    expect_exact(*device, ExpertsCase::random(seed, random_quantization(seed), seed % 2 * 7 + 1));
  }
}

TEST_CASE("experts run by each method, whether or not they share their inputs", "[sanitize]") {
  const Family family = GENERATE(from_range(families()));
  const Architecture gpu(family.architecture);
  const auto device = make_device();
  for (const Transforms transforms : {Transforms::kNone, Transforms::kOwn}) {
    expect_exact(*device, {.rows = 5,
                           .sizes = {3, 2, 72, 40},
                           .type = family.type,
                           .quantization = family.format,
                           .transforms = transforms,
                           .bias = true,
                           .norm = true});
  }
}

// The rows and the SMs are such that the first product meets every tile that it has.
void expect_bits_of_linears(const ExpertsCase& problem) {
  INFO(problem.describe());
  std::vector<float> expected;
  std::set<int> tiles;
  std::set<bool> splits;
  for (const auto& [rows, multiprocessors] : {std::pair{50, 1}, {26, 3}, {14, 1}, {5, 16}}) {
    const Multiprocessors so_many(multiprocessors);
    const auto device = make_device();
    Layer layer(*device, problem, 37);
    if (expected.empty()) expected = layer.run_as_linears(problem.rows);
    const std::vector<float> result = layer.run(rows);
    const int values = rows * problem.sizes.hidden;
    CAPTURE(rows);
    CHECK(same_bits(std::span(expected).first(values), std::span(result).first(values)));
    const int pairs = rows * problem.sizes.active;
    const GemmPlan plan =
        plan_grouped(read_traits(), problem.up_shape(), problem.sizes.experts, pairs).plan;
    tiles.insert(plan.tile);
    splits.insert(plan.split);
  }
  if (gpusim() == nullptr) return;
  CHECK(tiles.size() >= (problem.quantization ? 3 : 4));
  CHECK(splits.size() == 2);
}

TEST_CASE("in every tile, split or not, an expert gives the bits of two Linears") {
  ExpertsCase problem{.rows = 50, .sizes = {3, 2, 17 * kSliceCols - 8, 40}, .bias = true};
  for (const DType type : {DType::kBF16, DType::kF16}) {
    problem.type = type;
    expect_bits_of_linears(problem);
  }
  for (const Family& family : families()) {
    const Architecture gpu(family.architecture);
    problem.type = family.type;
    problem.quantization = family.format;
    problem.quantization->outliers = 24;
    expect_bits_of_linears(problem);
  }
}

TEST_CASE("each expert may have its own transform and calibrated scale") {
  Quantization calibrated = kW8A8;
  calibrated.activations->fixed_scale = 0.04F;
  const auto device = make_device();
  for (const Transforms transforms : {Transforms::kShared, Transforms::kOwn}) {
    const ExpertsCase problem{.rows = 9,
                              .sizes = {5, 3, 100, 36},
                              .quantization = calibrated,
                              .transforms = transforms,
                              .norm = true};
    Layer layer(*device, problem);
    CHECK(layer.up.share_inputs == (transforms == Transforms::kShared));
    CHECK(same_bits(layer.run(problem.rows), layer.run_as_linears(problem.rows)));
    expect_exact(*device, problem);
  }
}

TEST_CASE("absent experts add nothing, even if all are", "[sanitize]") {
  ExpertsCase problem{.rows = 8, .sizes = {4, 2, 72, 36}, .norm = true};
  if (GENERATE(false, true)) {
    problem.quantization = kW8A8;
    problem.transforms = Transforms::kOwn;
  }
  const auto device = make_device();
  Layer layer(*device, problem);
  for (const std::set<ExpertId>& absent : {std::set<ExpertId>{0, 2}, {3}, {0, 1, 2, 3}}) {
    layer.set_absent(absent);
    CHECK(same_bits(layer.run(problem.rows, kDecode), layer.run_as_linears(problem.rows)));
  }
}

TEST_CASE("no routing is too skewed, too wide or too long") {
  const Multiprocessors few(4);
  const auto device = make_device();
  const ExpertsCase problem = GENERATE(
      // The plan expects 3 rows for each expert, and one gets three bands of them.
      ExpertsCase{.rows = 300, .sizes = {100, 1, 40, 24}, .used = 1},
      ExpertsCase{.rows = 300, .sizes = {100, 1, 136, 72}, .used = 1, .quantization = kW8A8},
      ExpertsCase{.rows = 9, .sizes = {kMaxExperts, kMaxActiveExperts, 8, 8}},
      ExpertsCase{.rows = 8192, .sizes = {3, 2, 8, 8}, .norm = true, .in_place = true});
  expect_exact(*device, problem);
}

TEST_CASE("the order of blocks and warps changes no bit of the experts' result") {
  if (skipped_on_hardware()) return;
  const ExpertsCase problem{.rows = 40, .sizes = {5, 3, 520, 24}};
  REQUIRE(plan_grouped(read_traits(), problem.up_shape(), 5, 120).plan.split);
  const auto device = make_device();
  const std::vector<float> expected = problem.run(*device);
  for (const char* seed : {"1", "2", "0"}) {
    REQUIRE(gpusim()->configure("seed", seed) != 0);
    CHECK(same_bits(expected, problem.run(*device)));
  }
}

TEST_CASE("one graph serves any routing, and any rows of its bucket", "[sanitize]") {
  ExpertsCase problem{.rows = 16, .sizes = {7, 2, 72, 36}, .norm = true};
  if (GENERATE(false, true)) {
    problem.quantization = kW8A8;
    problem.transforms = Transforms::kOwn;
  }
  const auto device = make_device();
  Layer layer(*device, problem);
  if (gpusim() != nullptr) gpusim()->reset();
  for (const auto& [rows, used] : {std::pair{16, 0}, {9, 2}, {13, 3}}) {
    ++problem.seed;
    problem.used = used;
    layer.route(problem.chosen());
    CHECK(same_bits(layer.run(rows, kDecode), layer.run_as_linears(rows)));
  }
  if (gpusim() == nullptr) return;
  CHECK(gpusim()->calls("cudaStreamBeginCapture") == 1);
  CHECK(gpusim()->calls("cudaGraphLaunch") == 3);
}

TEST_CASE("the launches do not depend on the number of experts, and nothing returns to the host") {
  if (skipped_on_hardware()) return;
  const bool rounds_inputs = GENERATE(false, true);
  const auto device = make_device();
  for (const int experts : {2, 13, 200}) {
    ExpertsCase problem{.rows = 20, .sizes = {experts, 2, 32, 16}, .norm = true};
    if (rounds_inputs) problem.quantization = kW8A8;
    Layer layer(*device, problem);
    gpusim()->reset();
    layer.run(problem.rows);
    CHECK(gpusim()->counts("").launches == (rounds_inputs ? 6 : 5));
    CHECK(gpusim()->calls("copies_to_host") == 1);  // of the result
  }
}

TEST_CASE("the plans of real layers are fixed, and one row fills an H100") {
  const auto plans = [](ExpertsCase problem, int rows) {
    problem.rows = rows;
    return plan_on_h100(problem, problem.up_shape()).plan.describe() + "; " +
           plan_on_h100(problem, problem.down_shape()).plan.describe();
  };
  CHECK(plans(kQwen3, 1) ==
        "384 blocks of 32x8, 3 segments in turn; 512 blocks of 32x8, 3 segments in turn");
  CHECK(plans(with_format(kQwen3, kW4A16), 1) ==
        "384 blocks of 128x8, 4 segments split; 128 blocks of 128x8, 1 segment");
  CHECK(plans(kGptOss, 1) ==
        "900 blocks of 128x8, 5 segments split; 460 blocks of 128x8, 5 segments split");
  CHECK(plans(kMixtral, 1) ==
        "1792 blocks of 32x8, 1 segment; 256 blocks of 32x8, 4 segments in turn");
  CHECK(plans(kQwen3, 256) ==
        "3072 blocks of 64x32, 3 segments in turn; 4096 blocks of 64x32, 3 segments in turn");
  CHECK(plans(kQwen3, 8192) ==
        "6144 blocks of 128x128 by wgmma, 3 segments in turn; "
        "8192 blocks of 128x128 by wgmma, 3 segments in turn");

  for (const ExpertsCase& model : {kQwen3, kGptOss, kMixtral}) {
    for (const ExpertsCase& problem : {with_format(model, {}), with_format(model, kW4A16)}) {
      for (const WeightShape& shape : {problem.up_shape(), problem.down_shape()}) {
        CHECK(fills(plan_on_h100(problem, shape).plan.blocks(), kH100Multiprocessors));
      }
    }
  }
}

TEST_CASE("real experts are within 5% of their packed size") {
  const std::vector<float> floats(2 * kMixtral.sizes.intermediate);
  const std::vector<std::int32_t> order(floats.size());
  const Quantization two_bits{integer_code(2), 128};
  for (const ExpertsCase& model : {kQwen3, kGptOss, kMixtral}) {
    for (const Quantization& format : {two_bits, kW4A16, kMxfp4, kFp8}) {
      const ExpertsCase problem = with_format(model, format);
      for (const WeightShape& shape : {problem.up_shape(), problem.down_shape()}) {
        const WeightSource source{
            .shape = shape,
            .bias = std::span(floats).first(shape.rows),
            .inputs = {std::span(order).first(shape.cols), std::span(floats).first(shape.cols)}};
        CHECK(slot_bytes(source, 90) <= 1.05 * shape.packed_bytes());
      }
    }
  }
}

// The distinct sectors that all of a decode step's launches read, over the active experts' packed
// bytes. Idle experts are only for show, so there are no more of them than of the active ones.
double read_by_one_row(ExpertsCase problem) {
  problem.sizes.experts = 2 * problem.sizes.active;
  const Multiprocessors h100(kH100Multiprocessors);
  const auto device = make_device();
  Layer layer(*device, problem, 37);
  const double packed = layer.up.shape().packed_bytes() + layer.down.shape().packed_bytes();
  CHECK(layer.up.storage.size() + layer.down.storage.size() <=
        1.05 * problem.sizes.experts * packed);

  gpusim()->reset();
  const std::vector<float> result = layer.run(1, kDecode);
  const GpusimCounts all = gpusim()->counts("");
  const double read = static_cast<double>(all.unique_load_bytes) / (problem.sizes.active * packed);
  CAPTURE(read);
  CHECK(read >= 1);
  CHECK(read <= 1.1);
  CHECK(gpusim()->counts("gemm<").bank_conflicts == 0);
  CHECK(all.local_bytes == 0);
  CHECK(same_bits(result, layer.run_as_linears(1)));
  return read;
}

TEST_CASE("a decode step reads only the active experts") {
  if (skipped_on_hardware()) return;
  ExpertsCase problem = kQwen3;
  problem.sizes.active = 2;
  read_by_one_row(problem);
  read_by_one_row(with_format(problem, kW4A16));
}

TEST_CASE("what a model's experts read", "[.]") {
  if (skipped_on_hardware()) return;
  for (const ExpertsCase& problem : {kQwen3, with_format(kQwen3, kW4A16), kGptOss}) {
    fmt::print("{}: {:.4f}\n", problem.describe(), read_by_one_row(problem));
  }
}

}  // namespace
}  // namespace sluice::test
