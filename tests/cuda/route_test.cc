#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;

using Ids = std::vector<ExpertId>;
using Score = Routing::Score;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Routes the first rows of some logits as a decode step, and keeps what that wrote.
class Rig {
 public:
  Rig(const std::vector<float>& logits, int experts, int active)
      : logits_(*device, logits, experts),
        weights_(Tensor::poisoned(*device, logits_.matrix().rows, active)),
        ids_(device->allocate(sizeof(ExpertId) * logits_.matrix().rows * active)) {
    device->reserve({.rows = logits_.matrix().rows, .mixture = {experts, active}});
  }

  Ids route(int rows, const Routing& routing = {}) {
    const int active = weights_.matrix().cols;
    device->begin({.decode = true});
    device->run(Route{logits_.matrix().slice(0, rows),
                      routing,
                      {ids_.data<ExpertId>(), active, weights_.matrix().row(0), active}});
    Ids ids(rows * active);
    device->read(ids_.data(), std::as_writable_bytes(std::span(ids)));
    return ids;
  }

  std::vector<float> weights() const { return weights_.values(); }

  const std::unique_ptr<Device> device = cuda::make_device();

 private:
  Tensor logits_;
  Tensor weights_;
  Buffer ids_;
};

bool is_nan(float value) { return std::isnan(value); }

TEST_CASE("random routings match the reference, with the same bits in any batch") {
  const auto device = cuda::make_device();
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    expect_pass(check(*device, RouteCase::random(seed), {.inexact = false}));
  }
}

TEST_CASE("the most experts may be chosen from the most groups", "[sanitize]") {
  const auto device = cuda::make_device();
  for (const int size : {1, 2, 128}) {
    const RouteCase problem{.rows = 3,
                            .experts = kMaxExperts,
                            .active = kMaxActiveExperts,
                            .routing = {.score = Score::kSigmoid,
                                        .groups = kMaxExperts / size,
                                        .kept_groups = ceil_div(40, size),
                                        .group_leaders = std::min(size, 2),
                                        .normalize = true},
                            .biased = true};
    expect_pass(check(*device, problem, {.pieces = {1}, .inexact = false}));
  }
}

TEST_CASE("ties go to the lower id, within a lane and between lanes, whatever a zero's sign") {
  std::vector<float> logits(70, -1);
  logits[3] = logits[35] = -0.0F;
  logits[33] = logits[67] = 0;
  CHECK(Rig(logits, 70, 6).route(1) == Ids{3, 33, 35, 67, 0, 1});
}

TEST_CASE("logits still rank where their scores have rounded to one value") {
  Rig rig({30, 3e38F, -3e38F, 40, -200, -150}, 6, 5);
  CHECK(rig.route(1, {.score = Score::kSigmoid}) == Ids{1, 3, 0, 5, 4});
  CHECK(rig.weights() == std::vector<float>{1, 1, 1, 0, 0});
  CHECK(rig.route(1, {.normalize = true}) == Ids{1, 3, 0, 5, 4});
  CHECK(rig.weights() == std::vector<float>{1, 0, 0, 0, 0});
}

TEST_CASE("a row that is not finite gets the first experts and NaN, and spares its neighbour") {
  const float bad = GENERATE(as<float>{}, kNan, kInfinity, -kInfinity);
  Rig rig({1, 2, 3, bad, 0, 0, 5, 5}, 4, 2);
  CHECK(rig.route(2, {.normalize = true}) == Ids{0, 1, 2, 3});
  const std::vector<float> weights = rig.weights();
  CHECK(std::all_of(weights.begin(), weights.begin() + 2, is_nan));
  CHECK((weights[2] == 0.5F && weights[3] == 0.5F));
}

TEST_CASE("no bias gets an expert chosen twice") {
  Rig rig({1, 2, 3, 4}, 4, 4);
  const Buffer bias = rig.device->upload(std::vector{-kInfinity, kNan, -kInfinity, -kNan});
  Ids ids = rig.route(1, {.bias = bias.data<float>()});
  std::ranges::sort(ids);
  CHECK(ids == Ids{0, 1, 2, 3});
}

TEST_CASE("one launch and one graph serve a bucket, and read each logit once") {
  if (skipped_on_hardware()) return;
  constexpr int kExperts = 128;
  constexpr int kActive = 8;
  constexpr int kRows = 5 + 6 + 7 + 8;
  Rig rig(Random(0).values(8 * kExperts, 3), kExperts, kActive);
  gpusim()->reset();
  for (int rows = 5; rows <= 8; ++rows) {
    rig.route(rows);
    CHECK(std::ranges::count_if(rig.weights(), is_nan) == (8 - rows) * kActive);
  }
  CHECK(gpusim()->calls("cudaGraphInstantiate") == 1);
  const GpusimCounts counts = gpusim()->counts("route_rows");
  CHECK(counts.launches == 4);
  // Each lane of each block also reads the row count.
  CHECK(counts.global_load_bytes == sizeof(float) * (kRows * kExperts + 4 * 8 * 32));
  // A row's chosen scores lie anywhere, so the one request that reads them may conflict.
  CHECK(counts.bank_conflicts <= kRows * (kExperts / 32 - 1));
}

}  // namespace
}  // namespace sluice::test
