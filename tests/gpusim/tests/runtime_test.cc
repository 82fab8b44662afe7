// Streams, graphs, limits and injected errors.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

const void* increment() {
  static const void* const kernel = ptx_kernel("red.global.add.u32 [%data], 1;");
  return kernel;
}

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreate(&event));
  ok(cudaEventRecord(event, stream));
  return event;
}

int* pinned_word(int value) {
  void* word = nullptr;
  ok(cudaMallocHost(&word, sizeof(int)));
  return &(*static_cast<int*>(word) = value);
}

struct Queued : Fresh {
  ~Queued() { cudaStreamDestroy(stream); }

  cudaError_t add_one(cudaStream_t on) const {
    return launch(increment(), {.stream = on}, counter.data());
  }
  cudaError_t download(cudaStream_t on) const {
    return cudaMemcpyAsync(seen, counter.data(), sizeof(int), cudaMemcpyDeviceToHost, on);
  }

  Buffer<int> counter{1};
  cudaStream_t stream = new_stream();
  int* seen = pinned_word(-1);
  cudaGraph_t graph = nullptr;
};

TEST_CASE_METHOD(Queued, "the host sees nothing until it waits") {
  ok(add_one(stream));
  ok(download(stream));
  CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
  CHECK(*seen == -1);
  ok(cudaStreamSynchronize(stream));
  CHECK(*seen == 1);
}

TEST_CASE_METHOD(Queued, "an upload reads pinned memory late, and pageable memory at once") {
  const bool pinned = GENERATE(false, true);
  int pageable = 0;
  int& source = pinned ? *seen : pageable;
  source = 5;
  ok(cudaMemcpyAsync(counter.data(), &source, sizeof source, cudaMemcpyHostToDevice, stream));
  source = 6;
  ok(cudaStreamSynchronize(stream));
  CHECK(counter.read()[0] == (pinned ? 6 : 5));
}

TEST_CASE_METHOD(Queued, "only an event orders two streams") {
  const bool waits = GENERATE(false, true);
  cudaStream_t other = new_stream();
  ok(add_one(other));
  if (waits) ok(cudaStreamWaitEvent(stream, record(other), 0));
  ok(download(stream));
  ok(cudaStreamSynchronize(stream));
  CHECK(*seen == (waits ? 1 : 0));
}

TEST_CASE_METHOD(Queued, "the default stream waits for blocking streams alone") {
  ok(add_one(stream));
  ok(add_one(new_stream(cudaStreamDefault)));
  CHECK(counter.read()[0] == 1);
}

TEST_CASE_METHOD(Queued, "an event covers only the work before it") {
  ok(add_one(stream));
  cudaEvent_t event = record(stream);
  ok(add_one(stream));
  ok(cudaEventSynchronize(event));
  CHECK(counter.read()[0] == 1);
}

TEST_CASE_METHOD(Queued, "a graph runs at each launch, and not while it is captured") {
  cudaStream_t fork = new_stream();
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  ok(cudaStreamWaitEvent(fork, record(stream), 0));
  ok(add_one(fork));
  ok(cudaStreamWaitEvent(stream, record(fork), 0));
  ok(download(stream));
  ok(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  ok(cudaGraphInstantiate(&executable, graph, 0));
  for (int launches = 1; launches <= 3; ++launches) {
    ok(cudaGraphLaunch(executable, stream));
    ok(cudaStreamSynchronize(stream));
    CHECK(*seen == launches);
  }
}

TEST_CASE_METHOD(Queued, "waiting or allocating spoils a capture") {
  const int mistake = GENERATE(0, 1, 2, 3);
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  void* memory = nullptr;
  const cudaError_t error = mistake == 0   ? cudaStreamSynchronize(stream)
                            : mistake == 1 ? cudaDeviceSynchronize()
                            : mistake == 2 ? cudaMalloc(&memory, 16)
                                           : cudaFreeHost(seen);
  CHECK(error == cudaErrorStreamCaptureUnsupported);
  CHECK(add_one(stream) == cudaErrorStreamCaptureInvalidated);
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  ok(add_one(stream));
}

TEST_CASE_METHOD(Queued, "only a global capture forbids other threads to allocate") {
  const bool global = GENERATE(false, true);
  ok(cudaStreamBeginCapture(
      stream, global ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeThreadLocal));
  cudaError_t error = cudaSuccess;
  void* memory = nullptr;
  std::thread([&] { error = cudaMalloc(&memory, 16); }).join();
  CHECK(error == (global ? cudaErrorStreamCaptureUnsupported : cudaSuccess));
  CHECK((cudaStreamEndCapture(stream, &graph) == cudaSuccess) == !global);
}

TEST_CASE_METHOD(Queued, "a capture must join its forks") {
  cudaStream_t fork = new_stream();
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  ok(cudaStreamWaitEvent(fork, record(stream), 0));
  ok(add_one(fork));
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureUnjoined);
}

TEST_CASE_METHOD(Queued, "a graph that outlives its memory faults") {
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  ok(download(stream));
  ok(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  ok(cudaGraphInstantiate(&executable, graph, 0));
  ok(cudaFreeHost(seen));
  ok(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
}

TEST_CASE_METHOD(Queued, "bad copies and stale handles are refused") {
  std::array<int, 2> words{};
  CHECK(cudaMemcpy(words.data(), counter.data(), 8, cudaMemcpyDeviceToHost) ==
        cudaErrorInvalidValue);
  CHECK(cudaMemcpy(words.data(), counter.data(), 4, cudaMemcpyHostToDevice) ==
        cudaErrorInvalidValue);
  CHECK(cudaFree(seen) == cudaErrorInvalidValue);
  cudaStream_t stale = new_stream();
  ok(cudaStreamDestroy(stale));
  CHECK(add_one(stale) == cudaErrorInvalidResourceHandle);

  set("devices", "2");
  ok(cudaSetDevice(1));
  CHECK(add_one(stream) == cudaErrorInvalidResourceHandle);
}

TEST_CASE_METHOD(Queued, "the host cannot read device memory") {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, [](int) { _exit(SIGSEGV); });
    _exit(*static_cast<volatile int*>(counter.data()));
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WEXITSTATUS(status) == SIGSEGV);
}

TEST_CASE_METHOD(Fresh, "new memory is poisoned, and runs out") {
  set("memory", "80G");
  void* pool = nullptr;
  ok(cudaMalloc(&pool, std::size_t{70} << 30));
  int word = 0;
  ok(cudaMemcpy(&word, static_cast<char*>(pool) + (std::size_t{69} << 30), sizeof word,
                cudaMemcpyDeviceToHost));
  CHECK(word == -1);
  void* more = nullptr;
  CHECK(cudaMalloc(&more, std::size_t{11} << 30) == cudaErrorMemoryAllocation);
  ok(cudaFree(pool));
}

TEST_CASE_METHOD(Fresh, "the seed orders blocks and warps") {
  const void* const take_tickets = ptx_kernel(R"(
    setp.ne.u32 %p0, %laneid, 0;  @%p0 ret;
    atom.global.add.u32 %r0, [%data], 1;
    mad.lo.u32 %r1, %ctaid.x, %ntid.x, %thread;  shr.u32 %r1, %r1, 5;
    mad.wide.u32 %d0, %r0, 4, %data;  st.global.u32 [%d0+4], %r1;)");
  const auto order_with = [&](const char* seed) {
    set("seed", seed);
    const Buffer<int> tickets(10);
    ok(launch(take_tickets, {.grid = 3, .block = 96}, tickets.data()));
    return tickets.read();
  };
  CHECK(order_with("0") == std::vector{9, 0, 1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(order_with("1") == std::vector{9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
  CHECK(order_with("2") == order_with("2"));
  CHECK(order_with("2") != order_with("3"));
  CHECK(std::ranges::is_permutation(order_with("2"), order_with("0")));
}

TEST_CASE_METHOD(Fresh, "launch limits are enforced") {
  const void* const kernel = ptx_kernel("");
  ok(launch(kernel, {.grid = {2, 3, 4}, .block = {16, 1, 64}}, nullptr));
  for (const Shape& shape : {Shape{.block = 1025}, Shape{.block = {1, 1, 65}}, Shape{.grid = 0},
                             Shape{.grid = {1, 65536}}}) {
    CHECK(launch(kernel, shape, nullptr) == cudaErrorInvalidConfiguration);
  }
}

TEST_CASE_METHOD(Fresh, "shared memory beyond 48 KiB needs an opt-in, up to the card's limit") {
  const auto [arch, kib] = GENERATE(table<const char*, int>(
      {{"sm_80", 163}, {"sm_89", 99}, {"sm_90a", 227}, {"sm_100a", 227}, {"sm_120a", 99}}));
  set("arch", arch);
  constexpr int kStatic = 4096;
  const void* const kernel = ptx_kernel("");
  const auto launch_with = [&](int bytes) {
    return launch(kernel, {.shared_bytes = static_cast<std::size_t>(bytes - kStatic)}, nullptr);
  };
  const auto opt_in = [&](int bytes) {
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                bytes - kStatic);
  };
  ok(launch_with(48 << 10));
  CHECK(launch_with((48 << 10) + 1) == cudaErrorInvalidValue);
  CHECK(opt_in((kib << 10) + 1) == cudaErrorInvalidValue);
  ok(opt_in(kib << 10));
  ok(launch_with(kib << 10));
}

TEST_CASE_METHOD(Fresh, "a kernel runs only on the architectures that it was built for") {
  const auto [built, card, runs] = GENERATE(table<const char*, const char*, bool>({
      {"sm_80", "sm_120a", true},
      {"sm_89", "sm_80", false},
      {"sm_90a", "sm_90a", true},
      {"sm_90a", "sm_100a", false},
  }));
  set("arch", card);
  CHECK(launch(ptx_kernel("", built), {}, nullptr) ==
        (runs ? cudaSuccess : cudaErrorNoKernelImageForDevice));
}

TEST_CASE_METHOD(Fresh, "with no driver or no device, the count stays unwritten") {
  const bool driver = GENERATE(false, true);
  set(driver ? "devices" : "driver", "0");
  int count = -7;
  CHECK(cudaGetDeviceCount(&count) == (driver ? cudaErrorNoDevice : cudaErrorInsufficientDriver));
  CHECK(count == -7);
}

TEST_CASE_METHOD(Queued, "an injected refusal hits the Nth call alone") {
  set("inject", "oom:2,host-oom:2,launch:2");
  void* memory = nullptr;
  for (const bool hit : {false, true, false}) {
    CHECK(cudaMalloc(&memory, 16) == (hit ? cudaErrorMemoryAllocation : cudaSuccess));
    CHECK(cudaMallocHost(&memory, 16) == (hit ? cudaErrorMemoryAllocation : cudaSuccess));
    CHECK(add_one(nullptr) == (hit ? cudaErrorLaunchOutOfResources : cudaSuccess));
  }
  CHECK(counter.read()[0] == 2);
}

TEST_CASE_METHOD(Queued, "an injected fault shows at the wait, and sticks") {
  set("inject", "fault:1");
  ok(add_one(stream));
  CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
  CHECK(add_one(stream) == cudaErrorIllegalAddress);
}

TEST_CASE_METHOD(Queued, "skipped kernels report success") {
  set("inject", "skip:2");
  for (int i = 0; i < 3; ++i) ok(add_one(nullptr));
  CHECK(counter.read()[0] == 1);
}

TEST_CASE_METHOD(Fresh, "bad options are refused") {
  for (const auto& [name, value] : {std::pair{"arch", "sm_70"},
                                    {"devices", "17"},
                                    {"memory", "2T"},
                                    {"seed", "-1"},
                                    {"inject", "oom"},
                                    {"inject", "oom:0"},
                                    {"inject", "rain:1"},
                                    {"colour", "1"}}) {
    CHECK(gpusim()->configure(name, value) == 0);
  }
}

}  // namespace
}  // namespace sim::test
