// Times the CPU's matrix product at real models' shapes, against the machine's measured limits.
//
//   kernel_bench [THREADS [INSTRUCTION-SET]]
//   kernel_bench THREADS limits

#include <fmt/core.h>

#include <string>
#include <vector>

#include "base/machine.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/routines.h"
#include "tests/kernels/harness/cases.h"
#include "tests/kernels/tools/limits.h"

namespace sluice::test {
namespace {

using namespace kernels;

// Each timing runs through this much, so that no weight is still in a cache when its turn comes.
constexpr std::size_t kWorkingSet = 256 << 20;
constexpr int kMostRows = 240;

void bench_linear(Device& device, const WeightShape& shape, const Limits& limits) {
  const LinearCase problem{.shape = shape};
  std::vector<Weight> weights;
  while (weights.size() * shape.bytes() < kWorkingSet)
    weights.push_back(problem.load_weight(device));
  const Buffer in = device.upload(Random(0).values(kMostRows * shape.cols, 1));
  const Buffer out = device.allocate(sizeof(float) * kMostRows * shape.outputs());
  device.reserve({.rows = kMostRows, .linear_inputs = shape.cols});

  for (const int rows : {1, 4, 16, 36, kMostRows}) {
    const double total = best_seconds(rows < kMostRows ? 8 : 2, [&] {
      for (const Weight& weight : weights) {
        device.run(Linear{.in = {in.data<float>(), rows, shape.cols},
                          .weight = &weight,
                          .activation = shape.gated ? Activation::kSilu : Activation::kNone,
                          .out = {out.data<float>(), rows, shape.outputs()}});
      }
    });
    const double seconds = total / static_cast<double>(weights.size());
    const double bandwidth = static_cast<double>(shape.bytes()) / seconds;
    const double flops = 2.0 * rows * shape.rows * shape.cols / seconds;
    fmt::print(
        "{:>4} {:>5} x {:<4} {:>3} rows {:>9.1f} us {:>5.1f} GB/s {:>3.0f}% "
        "{:>6.1f} GFLOP/s {:>3.0f}%\n",
        name_of(shape.type), shape.rows, shape.cols, rows, seconds * 1e6, bandwidth / 1e9,
        100 * bandwidth / limits.bytes_per_second, flops / 1e9, 100 * flops / limits.flops);
  }
}

void bench(int threads, std::string_view wanted) {
  const Limits limits = measure_limits(threads);
  fmt::print("limits: {:.1f} GB/s, {:.1f} GFLOP/s\n", limits.bytes_per_second / 1e9,
             limits.flops / 1e9);
  for (const cpu::Routines* routines : cpu::supported_routines()) {
    if (routines->name != wanted) continue;
    const auto device = cpu::make_device(threads, *routines);
    fmt::print("{}\n", device->description());
    for (const WeightShape& shape :
         {WeightShape{DType::kBF16, 960, 576}, WeightShape{DType::kBF16, 3072, 576, true},
          WeightShape{DType::kBF16, 16384, 2048, true}, WeightShape{DType::kBF16, 2048, 8192},
          WeightShape{DType::kF16, 2048, 2048}}) {
      bench_linear(*device, shape, limits);
    }
  }
}

}  // namespace
}  // namespace sluice::test

int main(int argc, char** argv) {
  sluice::test::bench(argc > 1 ? std::stoi(argv[1]) : sluice::usable_cores(),
                      argc > 2 ? argv[2] : sluice::kernels::cpu::supported_routines()[0]->name);
}
