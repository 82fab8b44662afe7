// The only file that is built for the machine at hand, so that it shares no code with the kernels.

#include "tests/kernels/tools/limits.h"

#include <cstring>

#include "base/thread_pool.h"
#include "kernels/reference/device.h"

namespace sluice::test {
namespace {

#if defined(__AVX512F__)
using Reg = float __attribute__((vector_size(64)));
#elif defined(__AVX__)
using Reg = float __attribute__((vector_size(32)));
#else
using Reg = float __attribute__((vector_size(16)));
#endif

constexpr int kChains = 14;
constexpr int kIterations = 2'000'000;

void keep(Reg value) { [[maybe_unused]] const volatile Reg sink = value; }

void multiply_add(float factor) {
  Reg chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = Reg{} + static_cast<float>(i) * factor;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
#pragma GCC unroll 14
    for (Reg& chain : chains) chain = chain * factor + factor;
  }
  for (const Reg chain : chains) keep(chain);
}

// Processors differ in how many interleaved streams they read fastest.
template <int Streams>
void read(const Reg* data, std::size_t count) {
  Reg sums[Streams] = {};
  for (std::size_t i = 0; i < count / Streams; ++i) {
#pragma GCC unroll 8
    for (int stream = 0; stream < Streams; ++stream) {
      const Reg* at = data + stream * (count / Streams) + i;
      __builtin_prefetch(reinterpret_cast<const char*>(at) + 4096 / Streams);
      sums[stream] += *at;
    }
  }
  for (const Reg sum : sums) keep(sum);
}

}  // namespace

Limits measure_limits(int threads) {
  ThreadPool pool(threads);
  const kernels::Buffer memory = kernels::reference::make_device()->allocate(std::size_t{1} << 30);
  std::memset(memory.data(), 0, memory.size());
  const std::size_t share = memory.size() / sizeof(Reg) / threads;

  double reading = 1e9;
  for (const auto reader : {read<1>, read<2>, read<4>, read<8>}) {
    reading = std::min(reading, best_seconds(8, [&] {
                         pool.run(threads, [&](int part, int) {
                           reader(memory.data<Reg>() + part * share, share);
                         });
                       }));
  }
  const double computing = best_seconds(30, [&] {
    pool.run(threads, [](int part, int) { multiply_add(1 / static_cast<float>(part + 2)); });
  });
  const double lanes = static_cast<double>(sizeof(Reg)) / sizeof(float);
  return {static_cast<double>(memory.size()) / reading,
          2 * lanes * kChains * kIterations * threads / computing};
}

}  // namespace sluice::test
