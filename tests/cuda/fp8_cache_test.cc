#include <numeric>
#include <vector>

#include "tests/cuda/multiprocessors.h"
#include "tests/cuda/support.h"
#include "tests/support/e4m3_cache.h"

namespace sluice::test {
namespace {

using namespace kernels;
using harness::AttentionCase;

TEST_CASE("an fp8 cache rounds to the nearest, saturates and keeps a NaN", "[sanitize]") {
  check_e4m3_cache(*cuda::make_device());
}

TEST_CASE("every width matches the reference, as prefill and as decode, with no bank conflicts") {
  const auto device = cuda::make_device();
  if (gpusim() != nullptr) gpusim()->reset();
  std::uint32_t seed = 0;
  for (const int size : {8, 24, 64, 80, 128, 200, 256}) {
    const AttentionCase problem{.seed = ++seed,
                                .type = seed % 2 == 0 ? DType::kBF16 : DType::kF16,
                                .heads = {6, 2, size},
                                .lengths = {69, 7, 2},
                                .cached = {62, 0, 0},
                                .window = size == 80 ? 20 : 0,
                                .norm = size % 64 == 0,
                                .rope = true,
                                .norms_span_heads = size == 128,
                                .clipped = size % 16 != 0,
                                .sinks = size <= 80};
    expect_pass(check(*device, problem.in_e4m3(), {.pieces = {1}, .inexact = false}));
  }
  if (skipped_on_hardware()) return;
  CHECK(gpusim()->counts("attention_attend").shared_requests > 0);
  CHECK(gpusim()->counts("attention_attend").bank_conflicts == 0);
  CHECK(gpusim()->counts("attention_").local_bytes == 0);
}

TEST_CASE("a position has the same bits whole or split") {
  if (skipped_on_hardware()) return;
  const AttentionCase problem = AttentionCase{.type = DType::kF16,
                                              .heads = {8, 1, 64},
                                              .lengths = {540},
                                              .cached = {532},
                                              .sinks = true}
                                    .in_e4m3();
  const auto run = [&](int multiprocessors, int piece, bool split) {
    const Multiprocessors gpu(multiprocessors);
    gpusim()->reset();
    std::vector<float> values = problem.run(*cuda::make_device(), piece);
    CHECK((gpusim()->counts("attention_merge").global_store_bytes > 0) == split);
    return values;
  };
  CHECK(harness::same_bits(run(1, harness::kWhole, false), run(132, 2, true)));
}

TEST_CASE("decode reads a byte for each element of the cache, in whole sectors") {
  if (skipped_on_hardware()) return;
  constexpr int kContext = 1000;
  const Heads heads{8, 2, 128};
  const auto device = cuda::make_device();
  device->reserve({.rows = 1, .heads = heads, .sequences = 1, .context = kContext});
  std::vector<std::int32_t> blocks(ceil_div(kContext, kBlockTokens));
  std::iota(blocks.begin(), blocks.end(), 0);
  const std::size_t stride = device->kv_block_bytes(heads, KvType::kFp8);
  const Buffer cache = device->upload(std::vector<float>(blocks.size() * stride / 4));
  const harness::Tensor qkv(*device, std::vector<float>(heads.qkv_width()), heads.qkv_width(),
                            DType::kBF16);
  const auto out = harness::Tensor::poisoned(*device, 1, heads.query_width(), DType::kBF16);
  const SequenceRows sequence{0, 1, kContext - 1, blocks};

  gpusim()->reset();
  device->run(Attention{.qkv = qkv.matrix(),
                        .heads = heads,
                        .sequences = {&sequence, 1},
                        .cache = {cache.data(), stride, KvType::kFp8},
                        .out = out.matrix()});
  device->finish();
  // Of all three kernels. Queries and partial sums are twice the share that they are in 16 bits.
  const double moved = 32.0 * gpusim()->counts("attention_").global_sectors;
  const double cached = 2.0 * kContext * heads.kv * heads.size;
  CHECK(moved >= cached);
  CHECK(moved <= 1.2 * cached);
}

}  // namespace
}  // namespace sluice::test
