// That TMA and wgmma finish as late as is legal. tests/conformance checks their layouts.
#include <cudaTypedefs.h>
#include <fmt/core.h>

#include <cmath>

#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

// A tensor of 10 words with a map for boxes of 8, and room for results behind the map.
struct Hopper : Fresh {
  Hopper() {
    set("arch", "sm_90a");
    REQUIRE(encode(8) == CUDA_SUCCESS);
    ok(cudaMemcpy(data.data(), &map, sizeof map, cudaMemcpyHostToDevice));
  }

  CUresult encode(cuuint32_t box) {
    void* function = nullptr;
    ok(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0));
    const cuuint64_t size = 10;
    const cuuint32_t step = 1;
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function)(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, tensor.data(), &size, nullptr, &box, &step,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }

  cudaError_t run(const std::string& body, unsigned threads = 1) const {
    ok(launch(ptx_kernel(body, "sm_90a"), {.block = threads}, data.data()));
    return cudaDeviceSynchronize();
  }

  std::vector<float> results() const {
    const std::vector<float> all = data.read();
    return {all.begin() + 32, all.end()};
  }

  CUtensorMap map{};
  Buffer<float> tensor{std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}};
  Buffer<float> data{36};
};

TEST_CASE_METHOD(Hopper, "a kernel that starts early may only read what no kernel writes") {
  const std::string read = "ld.global.b32 %r0, [%data+128];";
  const std::string write = "st.global.b32 [%data+128], 7;";
  const std::string wait = "griddepcontrol.launch_dependents; griddepcontrol.wait;";
  const auto [written, body, message] = GENERATE_COPY(table<bool, std::string, std::string>({
      {true, wait + read + write, ""},
      {false, read + wait + write, ""},
      {true, read + wait, "overlap: a read of an allocation that kernels write"},
      {false, write + wait, "overlap: a write before"},
      {false, read, "ends without griddepcontrol.wait"},
  }));
  CAPTURE(written, body);
  if (written) ok(run(write));
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 1, .attrs = &overlap, .numAttrs = 1};
  float* argument = data.data();
  void* place = static_cast<void*>(&argument);
  ok(cudaLaunchKernelExC(&config, ptx_kernel(body, "sm_90a"), &place));
  CHECK((cudaDeviceSynchronize() == cudaSuccess) == message.empty());
  CHECK_THAT(fault(), ContainsSubstring(message));
}

std::string load_box(int expected_bytes, bool waits) {
  return fmt::format(R"(
    mbarrier.init.shared.b64 [tile+128], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [tile+128], {};
    cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile], [%data, {{4}}], [tile+128];
  again:
    {}
    ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [tile+16];
    st.global.v4.b32 [%data+128], {{%r0, %r1, %r2, %r3}};)",
                     expected_bytes,
                     waits ? "mbarrier.try_wait.parity.shared.b64 %p0, [tile+128], 0;"
                             "@!%p0 bra again;"
                           : "");
}

TEST_CASE_METHOD(Hopper, "a bulk load lands at its mbarrier, with zeros beyond the tensor") {
  ok(run(load_box(32, true)));
  CHECK(results() == std::vector<float>{8, 9, 0, 0});

  const auto [bytes, waits, message] = GENERATE(table<int, bool, std::string>({
      {32, false, "target of a copy not yet waited for"},
      {0, true, "target of a copy not yet waited for"},
      {48, true, "deadlock"},
  }));
  CHECK(run(load_box(bytes, waits)) == cudaErrorLaunchFailure);
  CHECK_THAT(fault(), ContainsSubstring(message));
}

TEST_CASE_METHOD(Hopper, "a bulk store reads its source until its wait, and stops at the edge") {
  const std::string store = R"(
    st.shared.v2.f32 [tile], {0.5, 0.25};
    fence.proxy.async;
    cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%data, {8}], [tile];
    cp.async.bulk.commit_group;)";
  const std::string wait = "cp.async.bulk.wait_group.read 0;";
  const std::string overwrite = "st.shared.f32 [tile], 3.0;";
  ok(run(store + wait + overwrite));
  CHECK(tensor.read() == std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7, 0.5, 0.25});

  const bool waits = GENERATE(false, true);
  CHECK(run(waits ? store + overwrite + wait : store) == cudaErrorLaunchFailure);
  CHECK_THAT(fault(), ContainsSubstring(waits ? "write to the source" : "exit with a bulk store"));
}

TEST_CASE_METHOD(Hopper, "a tensor map is held to the driver's requirements") {
  CHECK(encode(6) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(260) == CUDA_ERROR_INVALID_VALUE);
}

// Two chained products of ones. With strides of 0, both operands are the same 8 x 8 tile.
std::string products(const char* ending) {
  return fmt::format(R"(
    setp.lt.u32 %p1, %thread, 32;  mad.lo.u32 %r5, %thread, 4, tile;
    @%p1 st.shared.b32 [%r5], 0x3c003c00;
    fence.proxy.async.shared::cta;
    bar.sync 0;
    mov.b64 %d0, tile;  shr.u64 %d0, %d0, 4;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r0, %r1, %r2, %r3}}, %d0, %d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    mov.b32 %r4, %r0;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r4, %r1, %r2, %r3}}, %d0, %d0, 1, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    {}
    setp.eq.u32 %p0, %thread, 127;  @%p0 st.global.b32 [%data+128], %r4;)",
                     ending);
}

TEST_CASE_METHOD(Hopper, "wgmma's results appear in the wait that covers them") {
  ok(run(products("wgmma.wait_group.sync.aligned 0;"), 128));
  CHECK(results()[0] == 32);
  ok(run(products(GENERATE("", "wgmma.wait_group.sync.aligned 1;")), 128));
  CHECK(std::isnan(results()[0]));
}

std::string without(std::string body, const std::string& instruction) {
  return body.erase(body.find(instruction), instruction.size());
}

TEST_CASE_METHOD(Hopper, "wgmma needs a fence for its registers, and one for what threads wrote") {
  const std::string sound = products("wgmma.wait_group.sync.aligned 0;");
  const std::string proxy = "fence.proxy.async.shared::cta;";
  const std::string again =
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r1, %r2, %r3}, %d0, %d0, 1, 1, 1, "
      "0, 0;";
  const auto [body, message] = GENERATE_COPY(table<std::string, std::string>({
      {without(sound, "wgmma.fence.sync.aligned;"), "no wgmma.fence"},
      {sound + again, "no wgmma.fence"},
      {without(sound, proxy), "no fence.proxy.async"},
      {proxy + without(sound, proxy), "no fence.proxy.async"},
  }));
  CHECK(run(body, 128) == cudaErrorLaunchFailure);
  CHECK_THAT(fault(), ContainsSubstring(message));
}

TEST_CASE_METHOD(Hopper, "a cp.async that an mbarrier tracks lands in the wait for that") {
  const std::string arrive = "cp.async.mbarrier.arrive.noinc.shared.b64 [tile+128];";
  const std::string wait =
      "again: mbarrier.try_wait.parity.shared.b64 %p0, [tile+128], 0;  @!%p0 bra again;";
  const auto copy = [&](const std::string& between) {
    return run(R"(
      st.global.v2.f32 [%data+136], {0.5, 0.25};
      mbarrier.init.shared.b64 [tile+128], 1;
      cp.async.ca.shared.global [tile+8], [%data+136], 8;)" +
               between + R"(
      ld.shared.v2.b32 {%r0, %r1}, [tile+8];
      st.global.v2.b32 [%data+128], {%r0, %r1};)");
  };
  ok(copy(arrive + wait));
  CHECK(results() == std::vector<float>{0.5, 0.25, 0.5, 0.25});

  const std::string plain_arrive = "mbarrier.arrive.shared.b64 _, [tile+128];";
  CHECK(copy(GENERATE(false, true) ? arrive : plain_arrive + wait) == cudaErrorLaunchFailure);
  CHECK_THAT(fault(), ContainsSubstring("target of a copy not yet waited for"));
}

TEST_CASE_METHOD(Hopper, "wgmma reads its operands until its wait") {
  CHECK(run(products("bar.sync 0;  @%p1 st.shared.b32 [%r5], 0;  wgmma.wait_group.sync.aligned 0;"),
            128) == cudaErrorLaunchFailure);
  CHECK_THAT(fault(), ContainsSubstring("write to the source of a read not yet waited for"));
}

}  // namespace
}  // namespace sim::test
