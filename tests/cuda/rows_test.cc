#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;

TEST_CASE("Embed and Gather copy rows of any width") {
  const auto device = cuda::make_device();
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    expect_pass(check(*device, LookupCase::random(seed, seed % 2 == 0 ? 8 : 1)));
  }
}

TEST_CASE("Rows may be wider than one pass of a block", "[sanitize]") {
  const auto device = cuda::make_device();
  for (const auto& [type, cols] : {std::pair{DType::kBF16, 2056}, {DType::kF16, 301}}) {
    expect_pass(check(
        *device, LookupCase{.rows = 3, .shape = {type, 9, cols}, .accumulate = true, .scale = 12}));
  }
}

TEST_CASE("Rotations are accurate to the end of the longest context", "[sanitize]") {
  const auto device = cuda::make_device();
  for (std::uint32_t seed = 0; seed < 4; ++seed) {
    expect_pass(check(*device, RotationsCase::random(seed)));
  }
  expect_pass(
      check(*device, RotationsCase{.rows = 7, .head_size = kMaxHeadSize, .context = 1 << 24}));
}

TEST_CASE("An f32 weight that f16 cannot hold is refused") {
  const auto device = cuda::make_device();
  const auto read = [](int /*first_row*/, std::span<std::byte> out) {
    encode(DType::kF32, std::vector<float>(out.size() / sizeof(float), 1e5F), out);
  };
  CHECK_THROWS_WITH(device->load({{DType::kF32, 8, 8}, read}), ContainsSubstring("too large"));
}

}  // namespace
}  // namespace sluice::test
