#include <memory>

#include "engine/load.h"
#include "tests/support/catch.h"
#include "tests/support/faulty_device.h"

namespace sluice::test {
namespace {

using namespace kernels;

TEST_CASE("a wrong kernel stops start-up") {
  const engine::EngineOptions options{.model_dir = "tests/fixtures/models/mixtral"};
  REQUIRE_NOTHROW(engine::load(options, std::make_unique<FaultyDevice>()));

  auto device = std::make_unique<FaultyDevice>();
  std::string kernel;
  SECTION("a product that is wrong only for many rows") {
    kernel = "linear";
    device->after_linear = [](const Linear& op) {
      if (op.out.rows > 128) *op.out.row(128) += 1e-3F;
    };
  }
  SECTION("attention that forgets the start of a long context") {
    kernel = "attention";
    device->before_attention = [](Attention& op) { op.window = op.window > 0 ? op.window : 512; };
  }
  SECTION("an embedding with one wrong value") {
    kernel = "lookup";
    device->after_embed = [](const Embed& op) { *op.out.row(0) *= 2; };
  }
  SECTION("a router that weighs an expert wrongly") {
    kernel = "route";
    device->after_route = [](const Route& op) { *op.out.weights *= 1.001F; };
  }
  SECTION("an expert that is dropped") {
    kernel = "experts";
    device->before_experts = [](const Experts& op) { *op.assignments.weights = 0; };
  }
  SECTION("a wrong score") {
    kernel = "choose";
    device->after_choose = [](const Choose& op) { op.out[0].chosen.logprob -= 1e-3F; };
  }
  CHECK_THROWS_WITH(engine::load(options, std::move(device)),
                    ContainsSubstring("the " + kernel + " kernel gives wrong results"));
}

}  // namespace
}  // namespace sluice::test
