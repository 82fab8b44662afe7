#include "cli/selftest/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.h"
#include "cli/selftest/expert_layers.h"
#include "cli/selftest/formats.h"
#include "cli/selftest/stopwatch.h"
#include "kernels/cuda/tuning.h"
#include "kernels/harness/cases.h"
#include "kernels/harness/random.h"

namespace sluice::cli::selftest {
namespace {

using namespace kernels;

// Each tile's height, and counts between them.
constexpr std::array kRowCounts{1, 8, 16, 32, 48, 64, 96, 128, 256, 512, 2048};

// Beside bf16: one whose codes are decoded, and one whose codes are multiplied.
std::vector<std::string> formats_for(const Options& options) {
  if (options.quantization.empty()) return {"", "w4a16", "fp8"};
  return {options.quantization == "none" ? "" : options.quantization};
}

class Sweep {
 public:
  Sweep(Device& device, cuda::Tunable& gpu, const Sizes& sizes, bool portable)
      : device_(device), gpu_(gpu), sizes_(sizes), portable_(portable) {}

  void linear(WeightShape shape, const std::string& format) {
    if (!format.empty()) {
      shape.quantization = formats_to_test(format, shape.cols, device_.profile()).front().as_served;
    }
    const int most = sizes_.row_counts.back();
    device_.reserve({.rows = most, .linear_inputs = shape.cols, .linear_outputs = shape.rows});
    std::vector<Weight> weights(sizes_.copies_of(shape.packed_bytes()));
    for (Weight& weight : weights) {
      weight = harness::load_random_weight(device_, shape, false, 0, kWeightPeriod);
    }
    const harness::Tensor in(device_, harness::Random(0).values(most * shape.cols, 1), shape.cols,
                             shape.type);
    const Buffer out = device_.allocate(size_of(shape.type) * most * shape.outputs());
    for (const int rows : sizes_.row_counts) {
      const auto record = [&] {
        for (const Weight& weight : weights) {
          device_.run(Linear{.in = in.matrix().slice(0, rows),
                             .weight = &weight,
                             .activation = shape.gated ? Activation::kSilu : Activation::kNone,
                             .out = {out.data(), rows, shape.outputs(), shape.type}});
        }
      };
      compare(fmt::format("{} {}x{}", name_of(format), shape.rows, shape.cols), rows,
              gpu_.candidates(shape, rows, 1), std::ssize(weights), record);
    }
  }

  // A cut holds for both products of a layer, and for its router. The names are the first's.
  void experts(const Mixture& mixture, const std::string& format) {
    const ExpertLoad& load = mixture.load;
    const ExpertLayers layers(device_, sizes_, mixture, format);
    for (const int rows : sizes_.row_counts) {
      compare(fmt::format("{} {} of {} experts", name_of(format), load.active, load.experts), rows,
              gpu_.candidates(layers.up_shape(), rows * load.active, load.experts),
              layers.count(rows), [&] { layers.record(rows); });
    }
  }

 private:
  static std::string name_of(const std::string& format) { return format.empty() ? "bf16" : format; }

  // `record` repeats the operation `repeats` times.
  void compare(const std::string& problem, int rows, const std::vector<cuda::Candidate>& candidates,
               int repeats, FunctionRef<void()> record) {
    const auto microseconds = [&](std::optional<cuda::Cut> cut) {
      gpu_.tune({.portable = portable_, .cut = cut});
      return 1e6 / repeats * shortest_run(sizes_.seconds, [&] {
               device_.begin({.decode = rows <= device_.profile().sequences});
               record();
               device_.finish();
             });
    };
    std::vector<std::pair<double, std::string>> times;
    times.reserve(candidates.size());
    for (const auto& [cut, name, planned] : candidates) {
      times.emplace_back(microseconds(cut), (planned ? "*" : "") + name);
    }
    std::ranges::sort(times);
    const double as_planned = microseconds(std::nullopt);
    fmt::print("{:<26}{:>5}{:>11.1f}{:>6.2f}x", problem, rows, as_planned,
               as_planned / times.front().first);
    for (const auto& [time, name] : times) fmt::print("  {}: {:.1f}", name, time);
    fmt::print("\n");
    std::fflush(stdout);  // whatever stops the sweep, what it has measured is kept
  }

  Device& device_;
  cuda::Tunable& gpu_;
  const Sizes& sizes_;
  bool portable_;
};

}  // namespace

void sweep(Device& device, Sizes sizes, const Options& options) {
  cuda::Tunable* const gpu = cuda::Tunable::of(device);
  if (gpu == nullptr) throw Error("--sweep times the tiles of a GPU; for the CPU, use --bench");
  if (options.bench || options.json) throw Error("--sweep does not go with --bench or --json");
  const auto wanted = [&](const char* kernel) {
    return options.kernel.empty() || options.kernel == kernel;
  };
  if (!wanted("linear") && !wanted("experts")) {
    throw Error("--sweep takes linear or experts; {} has no choice of tiles", options.kernel);
  }
  // There are many times the usual number of timings. This is still several times any GPU's L2.
  sizes.working_set /= 4;
  sizes.seconds /= 10;
  if (sizes.row_counts.back() == kRowCounts.back()) {
    sizes.row_counts.assign(kRowCounts.begin(), kRowCounts.end());
  }

  fmt::print("{}\n\n{:<26}{:>5}{:>11}{:>7}  each cut in us, fastest first; * is the planned one\n",
             device.description(), "Product", "rows", "planned us", "/ best");
  Sweep timer(device, *gpu, sizes, options.portable_kernels);
  for (const std::string& format : formats_for(options)) {
    if (wanted("linear")) {
      for (const WeightShape& shape : sizes.weights) timer.linear(shape, format);
    }
    if (wanted("experts")) timer.experts(sizes.mixtures.front(), format);
  }
}

}  // namespace sluice::cli::selftest
