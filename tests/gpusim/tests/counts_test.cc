// The expected figures are those of the CUDA programming guide's examples of access patterns.
#include <fmt/core.h>

#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

GpusimCounts counts_of(const std::string& body, dim3 grid = 1) {
  const Buffer<int> data(2048);
  ok(launch(ptx_kernel(body), {.grid = grid, .block = 32}, data.data()));
  ok(cudaDeviceSynchronize());
  return gpusim()->counts("written");
}

const char* load_of(int bytes) {
  return bytes == 4 ? "b32 %r1" : bytes == 8 ? "b64 %d1" : "v2.b64 {%d1, %d2}";
}

TEST_CASE_METHOD(Fresh, "a global request costs the sectors that it touches") {
  const auto [bytes, stride, offset, sectors] = GENERATE(table<unsigned, int, int, unsigned>({
      {4, 4, 0, 4},
      {4, 4, 4, 5},
      {4, 0, 0, 1},
      {4, 8, 0, 8},
      {4, 128, 0, 32},
      {16, 16, 0, 16},
  }));
  const GpusimCounts counts =
      counts_of(fmt::format("mad.wide.u32 %d0, %thread, {}, %data;  ld.global.{}, [%d0+{}];",
                            stride, load_of(bytes), offset),
                3);
  CHECK(counts.global_requests == 3);
  CHECK(counts.global_sectors == 3 * sectors);
  CHECK(counts.global_load_bytes == 3 * 32 * bytes);
  CHECK(counts.global_bytes_by_width[bytes == 4 ? 2 : 4] == counts.global_load_bytes);
  CHECK(counts.unique_load_bytes == 32 * sectors);
  CHECK(counts.global_store_bytes == 0);
}

TEST_CASE_METHOD(Fresh, "lanes conflict when they name different words of one bank") {
  const auto [bytes, stride, wavefronts, conflicts] = GENERATE(table<int, int, unsigned, unsigned>({
      {4, 4, 1, 0},
      {4, 0, 1, 0},
      {4, 8, 2, 1},
      {4, 12, 1, 0},
      {4, 128, 32, 31},
      {8, 8, 2, 0},
      {16, 16, 4, 0},
      {16, 32, 8, 4},
      {16, 80, 4, 0},
  }));
  const GpusimCounts counts = counts_of(fmt::format(
      "mad.lo.u32 %r0, %thread, {}, tile;  ld.shared.{}, [%r0];", stride, load_of(bytes)));
  CHECK(counts.shared_wavefronts == wavefronts);
  CHECK(counts.bank_conflicts == conflicts);
}

TEST_CASE_METHOD(Fresh, "ldmatrix conflicts on rows of 128 bytes, unless they are swizzled") {
  const bool swizzled = GENERATE(false, true);
  const GpusimCounts counts = counts_of(fmt::format(
      R"(mad.lo.u32 %r0, %thread, 128, tile;  and.b32 %r1, %thread, {};  mad.lo.u32 %r0, %r1, 16, %r0;
         ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r1, %r2, %r3, %r4}}, [%r0];)",
      swizzled ? 7 : 0));
  CHECK(counts.bank_conflicts == (swizzled ? 0 : 28));
}

TEST_CASE_METHOD(Fresh, "loops are counted apart, and the report names their instructions") {
  const GpusimCounts counts = counts_of(R"(
    mad.wide.u32 %d0, %thread, 4, %data;  mov.b32 %r0, 0;
  again:
    ld.global.b32 %r1, [%d0];  add.u32 %r0, %r0, 1;  setp.lt.u32 %p0, %r0, 5;  @%p0 bra again;
    st.global.b32 [%d0], %r0;)");
  CHECK(counts.launches == 1);
  CHECK(counts.global_store_bytes == 128);
  CHECK(counts.unique_store_bytes == 128);
  const GpusimCounts loop = gpusim()->loop_counts("written");
  CHECK(loop.instructions == 20);
  CHECK(loop.global_load_bytes == 5 * 128);
  CHECK(loop.global_store_bytes == 0);
  CHECK(gpusim()->calls("bytes_to_device") == 2048 * sizeof(int));
  CHECK_THAT(gpusim()->report(),
             ContainsSubstring(R"("loop_depth": 1, "opcode": "ld.global.b32")"));
}

}  // namespace
}  // namespace sim::test
