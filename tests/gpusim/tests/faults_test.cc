// A planted fault of each kind that the simulator claims to catch, beside a sound twin.
#include <string>

#include "tests/gpusim/tests/planted.h"
#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

struct Planted {
  PlantedKernel* kernel;
  const char* message;
  cudaError_t error = cudaErrorLaunchFailure;
};

constexpr const char* kCopyPending = "shared race: read of the target of a copy not yet waited for";

constexpr std::array kPlanted{
    Planted{read_before_barrier, "shared race: write after another warp's read"},
    Planted{overwrite_before_barrier, "shared race: read after another warp's write"},
    Planted{write_one_shared_word, "shared race: write after another warp's write"},
    Planted{read_before_syncwarp, "shared race: read after another lane's write"},
    Planted{read_before_named_barrier, "shared race"},
    Planted{read_before_copy_wait, kCopyPending},
    Planted{wait_for_too_few_groups, kCopyPending},
    Planted{read_copy_before_barrier, kCopyPending},
    Planted{read_before_mbarrier, "shared race"},
    Planted{arrive_too_few, "deadlock: polling"},
    Planted{read_global_before_barrier, "global race: read after another warp's write"},
    Planted{write_one_global_word, "global race: write after another block's write"},
    Planted{publish_without_fence, "global race: read after another block's write"},
    Planted{read_own_write_as_read_only, "global race: read through the read-only cache"},
    Planted{overread_global, "4 bytes at offset 4096 of an allocation", cudaErrorIllegalAddress},
    Planted{underwrite_global, "before or far beyond an allocation", cudaErrorIllegalAddress},
    Planted{overread_by_copy, "at offset 4096 of an allocation", cudaErrorIllegalAddress},
    Planted{overwrite_shared, "offset 256 of 256 bytes of shared memory", cudaErrorIllegalAddress},
    Planted{overread_local, "offset 64 of 64 bytes of local memory", cudaErrorIllegalAddress},
    Planted{misalign_vector, "misaligned address: 16 bytes", cudaErrorMisalignedAddress},
    Planted{misalign_ldmatrix, "misaligned address: 16 bytes", cudaErrorMisalignedAddress},
    Planted{diverge_at_barrier, "divergence"},
    Planted{diverge_at_shuffle, "divergence"},
    Planted{diverge_at_ldmatrix, "divergence: only lanes 0x0000ffff"},
    Planted{wait_at_different_barriers, "deadlock: every warp waits"},
    Planted{poll_for_ever, "deadlock: polling"},
    Planted{fail_assertion, "assertion failed", cudaErrorAssert},
    Planted{reach_trap, "trap"},
};

constexpr Shape kShape{.grid = 2, .block = kThreads};

cudaError_t run(PlantedKernel* kernel, const Buffer<int>& data, bool planted) {
  ok(launch(kernel, kShape, data.data(), planted));
  return cudaDeviceSynchronize();
}

TEST_CASE_METHOD(Fresh, "a planted fault is caught in every order, and its sound twin passes") {
  const std::size_t row = GENERATE(range(std::size_t{0}, kPlanted.size()));
  const int seed = GENERATE(0, 1, 2, 3);
  const Planted& planted = kPlanted[row];
  CAPTURE(row, seed, planted.message);
  set("seed", std::to_string(seed));

  ok(run(planted.kernel, Buffer<int>(kWords), false));
  CHECK(run(planted.kernel, Buffer<int>(kWords), true) == planted.error);
  CHECK_THAT(fault(), ContainsSubstring(planted.message));
}

TEST_CASE_METHOD(Fresh, "sound kernels pass when blocks run on several host threads") {
  set("threads", "2");
  for (const Planted& planted : kPlanted) ok(run(planted.kernel, Buffer<int>(kWords), false));
}

TEST_CASE_METHOD(Fresh, "bounds and alignment are checked even with checks off") {
  set("checks", "0");
  for (const Planted& planted : kPlanted) {
    if (planted.error == cudaErrorLaunchFailure) continue;
    CHECK(run(planted.kernel, Buffer<int>(kWords), true) == planted.error);
    gpusim()->recover();
  }
}

TEST_CASE_METHOD(Fresh, "accesses of different widths race only where they overlap") {
  const auto [first, second, races] = GENERATE(table<std::string, std::string, bool>({
      {"st.shared.v2.b64 [tile], {1, 2};", "ld.shared.b8 %r0, [tile+15];", true},
      {"st.shared.v2.b64 [tile], {1, 2};", "ld.shared.b8 %r0, [tile+16];", false},
      {"ld.shared.b32 %r0, [tile+12];", "st.shared.v2.b64 [tile], {1, 2};", true},
      {"ld.shared.v2.b64 {%d0, %d1}, [tile];", "st.shared.b32 [tile+8], 1;", true},
      {"st.shared.b64 [tile], 1;", "ld.shared.b32 %r0, [tile+4];", true},
      {"st.shared.b64 [tile], 1;", "ld.shared.b32 %r0, [tile+8];", false},
      {"st.shared.b16 [tile], 1;", "st.shared.b16 [tile+2], 2;", false},
  }));
  set("seed", GENERATE("0", "1"));
  const std::string body = "setp.eq.u32 %p0, %thread, 0;  setp.eq.u32 %p1, %thread, 32;";
  ok(launch(ptx_kernel(body + "@%p0 " + first + "@%p1 " + second), {.block = 64}, nullptr));
  CHECK(cudaDeviceSynchronize() == (races ? cudaErrorLaunchFailure : cudaSuccess));
}

TEST_CASE_METHOD(Fresh, "unwritten memory and swapped operands spoil the result") {
  PlantedKernel* const kernel = GENERATE(&read_unwritten_shared, &swap_mma_operands);
  for (const bool planted : {false, true}) {
    const Buffer<int> data(kWords);
    ok(run(kernel, data, planted));
    CHECK(data.read()[0] == (planted ? 0 : 1));
  }
}

TEST_CASE_METHOD(Fresh, "a fault names its line, kernel, thread and instruction, and sticks") {
  CHECK(run(overwrite_shared, Buffer<int>(kWords), true) == cudaErrorIllegalAddress);
  CHECK_THAT(fault(),
             Catch::Matchers::Matches(
                 R"(.*, at planted\.cu:\d+ in sim::test::overwrite_shared\(int\*, bool\), )"
                 R"(block \(0,0,0\) thread 63: st\.shared\..*)"));
  void* more = nullptr;
  CHECK(cudaMalloc(&more, 16) == cudaErrorIllegalAddress);
  CHECK(cudaGetLastError() == cudaErrorIllegalAddress);
  CHECK(cudaGetLastError() == cudaErrorIllegalAddress);
}

TEST_CASE_METHOD(Fresh, "a kernel cannot use freed, pageable or another device's memory") {
  const auto fault_with = [](int* data) {
    ok(launch(underwrite_global, kShape, data, false));
    CHECK(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    const std::string message = fault();
    gpusim()->recover();
    return message;
  };
  int* const freed = Buffer<int>(kWords).data();
  CHECK_THAT(fault_with(freed), ContainsSubstring("freed"));
  CHECK_THAT(fault_with(std::vector<int>(kWords).data()), ContainsSubstring("neither device"));

  const Buffer<int> on_first(kWords);
  set("devices", "2");
  ok(cudaSetDevice(1));
  CHECK_THAT(fault_with(on_first.data()), ContainsSubstring("is on device 0"));
}

TEST_CASE_METHOD(Fresh, "operands that PTX forbids are faults") {
  const auto [statements, message] = GENERATE(table<std::string, std::string>({
      {"bar.sync 16;", "bad barrier: number 16"},
      {"bar.sync 0, 48;", "bad barrier: number 0 for 48 threads"},
      {"mbarrier.arrive.shared.b64 %d0, [tile];",
       "bad barrier: an mbarrier that is not initialized"},
      {"cp.async.ca.shared.global [tile], [%data], 4, 8;", "bad copy: a source of 8 bytes"},
      {"mov.b32 %r0, 0;  ld.shared.b32 %r0, [%r0];", "out of bounds"},
      {"st.param.b64 [data], 0;", "out of bounds"},
  }));
  ok(launch(ptx_kernel(statements), {.block = 32}, nullptr));
  CHECK(cudaDeviceSynchronize() != cudaSuccess);
  CHECK_THAT(fault(), ContainsSubstring(message));
}

TEST_CASE_METHOD(Fresh, "launch bounds are enforced") {
  const Buffer<int> data(kWords);
  ok(launch(bounded, {.block = kThreads}, data.data()));
  CHECK(launch(bounded, {.block = kThreads + 1}, data.data()) == cudaErrorInvalidValue);
}

TEST_CASE_METHOD(Fresh, "unknown PTX is an error, even where it would not run") {
  const auto [statement, message] = GENERATE(table<std::string, std::string>({
      {"frobnicate.b32 %r0, %r1;", "unknown opcode frobnicate"},
      {"add.gently.s32 %r0, %r1, %r2;", "unknown modifier .gently"},
      {"add.s32 %r0, %r1;", "with 2 operands"},
      {"mov.b32 %r0, %clock;", "unknown name %clock"},
      {"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d0, %d1}, %d2, %d3, {%d0, %d1};",
       "unknown form"},
      {".texref picture;", "cannot parse"},
  }));
  CHECK(launch(ptx_kernel("ret; " + statement), {}, nullptr) == cudaErrorInvalidPtx);
  CHECK_THAT(fault(), ContainsSubstring(message));
}

}  // namespace
}  // namespace sim::test
