// The harness must catch each kind of fault that it is trusted to catch.
#include <cmath>

#include "kernels/harness/check.h"
#include "kernels/reference/device.h"
#include "tests/support/catch.h"
#include "tests/support/faulty_device.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;

TEST_CASE("the harness catches planted faults") {
  const LinearCase problem{
      .rows = 9, .shape = {DType::kBF16, 50, 70}, .repeats = GENERATE(false, true)};
  FaultyDevice device;
  REQUIRE(check(device, problem).failure.empty());

  SECTION("an error of one part in ten thousand") {
    device.after_linear = [](const Linear& op) { op.out.row(op.out.rows - 1)[49] += 1e-4F; };
    CHECK_THAT(check(device, problem).failure, ContainsSubstring("times the tolerance"));
  }
  SECTION("a last bit that depends on the batch") {
    device.after_linear = [](const Linear& op) {
      if (op.out.rows == 5) *op.out.row(0) = std::nextafter(*op.out.row(0), 9.0F);
    };
    const Verdict verdict = check(device, problem);
    CHECK(verdict.error <= 1);
    CHECK_FALSE(verdict.exact);
  }
  SECTION("a write past the last row") {
    device.after_linear = [](const Linear& op) { *op.out.row(op.out.rows) = 0; };
    CHECK_THROWS_WITH(check(device, problem), ContainsSubstring("past the last row"));
  }
}

TEST_CASE("the harness catches an output that was never written") {
  FaultyDevice device;
  device.before_attention = [](Attention& op) { op.sequences = op.sequences.first(1); };
  const AttentionCase problem{.heads = {2, 1, 16}, .lengths = {3, 2}};
  CHECK(std::isinf(check(device, problem, {.pieces = {}}).error));
}

TEST_CASE("the tolerance of experts still shows one wrong weight") {
  FaultyDevice device(reference::make_device(GENERATE(DType::kF32, DType::kBF16)));
  ExpertsCase problem{.rows = 9, .sizes = {4, 2, 64, 32}};
  if (GENERATE(false, true)) {
    problem.quantization = {.code = integer_code(4), .activations = {{integer_code(8), 32}}};
  }
  REQUIRE(check(device, problem).failure.empty());
  device.before_experts = [](const Experts& op) {
    for (int row = 0; row < op.in.rows; ++row) op.assignments.from(row).weights[1] = 0;
  };
  CHECK(check(device, problem, {.pieces = {}}).error > 1);
}

TEST_CASE("the tolerance of 16-bit attention still shows one missing position") {
  FaultyDevice device(reference::make_device(GENERATE(DType::kBF16, DType::kF16)));
  const AttentionCase problem{
      .heads = {2, 1, 64}, .lengths = {320}, .cached = {300}, .window = 260, .rope = true};
  REQUIRE(check(device, problem).failure.empty());
  device.before_attention = [](Attention& op) { op.window -= op.window > 1 ? 1 : 0; };
  CHECK(check(device, problem).error > 1);
}

}  // namespace
}  // namespace sluice::test
