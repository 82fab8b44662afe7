// Compiled with -ffp-contract=fast, so that a * b + c is one instruction where there is one.

#include "cli/selftest/limits.h"

#include <sys/auxv.h>

#include <cstring>

#include "base/thread_pool.h"
#include "cli/selftest/stopwatch.h"

namespace sluice::cli::selftest {
namespace {

using namespace kernels;

using Vector4 = float __attribute__((vector_size(16)));

constexpr int kChains = 14;  // enough to hide the latency, and few enough for 16 registers
constexpr int kIterations = 1'000'000;

// These two take on the instruction set of the function that they are inlined into.
template <class Vector>
[[gnu::always_inline]] inline void multiply_add(float factor) {
  Vector chains[kChains];
#pragma GCC unroll 14
  for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + static_cast<float>(i) * factor;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
#pragma GCC unroll 14
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
#pragma GCC unroll 14
  for (const Vector& chain : chains) {
    [[maybe_unused]] const volatile Vector sink = chain;
  }
}

template <class Vector>
[[gnu::always_inline]] inline void read_streams(std::span<const std::byte> bytes, int streams) {
  constexpr std::size_t kLine = 64;
  const std::size_t length = bytes.size() / streams / kLine * kLine;
  const std::size_t ahead = 4096 / streams;
  for (std::size_t offset = 0; offset < length; offset += kLine) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* line = &bytes[stream * length + offset];
      __builtin_prefetch(line + ahead);
#pragma GCC unroll 4
      for (std::size_t at = 0; at < kLine; at += sizeof(Vector)) {
        [[maybe_unused]] const Vector value = *reinterpret_cast<const volatile Vector*>(line + at);
      }
    }
  }
}

struct Probes {
  int lanes;
  void (*compute)(float factor);
  void (*read)(std::span<const std::byte> bytes, int streams);
};

#ifdef __x86_64__
using Vector8 = float __attribute__((vector_size(32)));
using Vector16 = float __attribute__((vector_size(64)));

[[gnu::target("avx2,fma")]] void multiply_add_avx2(float factor) { multiply_add<Vector8>(factor); }
[[gnu::target("avx2,fma")]] void read_avx2(std::span<const std::byte> bytes, int streams) {
  read_streams<Vector8>(bytes, streams);
}
[[gnu::target("avx512f")]] void multiply_add_avx512(float factor) {
  multiply_add<Vector16>(factor);
}
[[gnu::target("avx512f")]] void read_avx512(std::span<const std::byte> bytes, int streams) {
  read_streams<Vector16>(bytes, streams);
}
#endif

Probes widest_probes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {16, multiply_add_avx512, read_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {8, multiply_add_avx2, read_avx2};
  }
#endif
  return {4, multiply_add<Vector4>, read_streams<Vector4>};
}

// Dot products of bytes into int32. In assembly, because a compiler would hoist the products.
struct DotProbe {
  int bytes = 0;  // in a vector; 0 if the processor has no such products
  void (*run)() = nullptr;
};

constexpr int kDotChains = 12;

// Repeats `STEP` with \r as each chain's register.
#define SLUICE_DOT_LOOP(STEP, ...)                              \
  for (int iteration = 0; iteration < kIterations; ++iteration) \
  asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" STEP "\n.endr" ::: __VA_ARGS__)

#ifdef __x86_64__
#define SLUICE_CHAINS                                                                      \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
      "xmm11", "xmm12"

void dot_vnni() {
  SLUICE_DOT_LOOP(R"(vpdpbusd %%zmm13, %%zmm14, %%zmm\r)", SLUICE_CHAINS);
  asm volatile("vzeroupper");
}

void dot_avx512() {
  SLUICE_DOT_LOOP(R"(vpmaddubsw %%zmm13, %%zmm14, %%zmm12
                     vpmaddwd %%zmm15, %%zmm12, %%zmm12
                     vpaddd %%zmm12, %%zmm\r, %%zmm\r)",
                  SLUICE_CHAINS);
  asm volatile("vzeroupper");
}

void dot_avx2() {
  SLUICE_DOT_LOOP(R"(vpmaddubsw %%ymm13, %%ymm14, %%ymm12
                     vpmaddwd %%ymm15, %%ymm12, %%ymm12
                     vpaddd %%ymm12, %%ymm\r, %%ymm\r)",
                  SLUICE_CHAINS);
  asm volatile("vzeroupper");
}
#elif defined(__aarch64__)
[[gnu::target("arch=armv8.2-a+dotprod")]] void dot_neon() {
  SLUICE_DOT_LOOP(R"(sdot v\r\().4s, v16.16b, v17.16b)", "v0", "v1", "v2", "v3", "v4", "v5", "v6",
                  "v7", "v8", "v9", "v10", "v11");
}
#endif

DotProbe fastest_dot_probe() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vnni")) return {64, dot_vnni};
  if (__builtin_cpu_supports("avx512bw")) return {64, dot_avx512};
  if (__builtin_cpu_supports("avx2")) return {32, dot_avx2};
#elif defined(__aarch64__)
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) return {16, dot_neon};
#endif
  return {};
}

}  // namespace

Limits measure_cpu_limits(Device& device, int threads, const Sizes& sizes) {
  const Probes probes = widest_probes();
  ThreadPool pool(threads);
  const std::size_t share = round_up<std::size_t>(sizes.working_set / threads, 4096);
  const Buffer memory = device.allocate(share * threads);
  std::memset(memory.data(), 0, memory.size());

  Limits limits;
  // Processors differ in how many interleaved streams they read fastest.
  for (const int streams : {1, 2, 4, 8}) {
    const double reading = shortest_run(sizes.seconds, [&] {
      pool.run(threads,
               [&](int part, int) { probes.read({memory.data() + part * share, share}, streams); });
    });
    limits.bytes_per_second = std::max(limits.bytes_per_second, memory.size() / reading);
  }
  const double computing = shortest_run(sizes.seconds, [&] {
    pool.run(threads, [&](int part, int) { probes.compute(1 / static_cast<float>(part + 2)); });
  });
  limits.flops = 2.0 * probes.lanes * kChains * kIterations * threads / computing;
  if (const DotProbe dot = fastest_dot_probe(); dot.run != nullptr) {
    const double seconds =
        shortest_run(sizes.seconds, [&] { pool.run(threads, [&](int, int) { dot.run(); }); });
    limits.int8_operations_per_second =
        2.0 * dot.bytes * kDotChains * kIterations * threads / seconds;
  }
  return limits;
}

Limits measure_gpu_limits(Device& device, cuda::Baseline& baseline, const Sizes& sizes) {
  const std::size_t bytes = sizes.working_set;
  const Buffer memory = device.allocate(2 * bytes);
  const double copying = shortest_run(
      sizes.seconds, [&] { baseline.copy(memory.data(), memory.data() + bytes, bytes); });

  // Tensor cores draw more power, and so run slower, on random values than on zeros.
  const int side = 2 * sizes.weights.front().cols;
  const Weight weight =
      harness::load_random_weight(device, {DType::kBF16, side, side}, false, 0, kWeightPeriod);
  const Matrix in{weight.data.data(), side, side, DType::kBF16};
  const Buffer out = device.allocate(weight.shape.bytes());
  const Linear product{.in = in, .weight = &weight, .out = {out.data(), side, side, DType::kBF16}};
  bool possible = true;
  const double computing =
      shortest_run(sizes.seconds, [&] { possible = baseline.multiply({&product, 1}, {}); });
  return {2.0 * bytes / copying, possible ? 2.0 * side * side * side / computing : 0};
}

}  // namespace sluice::cli::selftest
