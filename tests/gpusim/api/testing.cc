// What gpusim.h promises.
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/report.h"
#include "tests/gpusim/runtime/streams.h"

namespace sim {
namespace {

std::unique_lock<std::recursive_mutex> lock_runtime() { return std::unique_lock(runtime().mutex); }

template <bool kLoopsOnly>
GpusimCounts counts(const char* kernel) {
  const auto lock = lock_runtime();
  return sum_counts(kernel, kLoopsOnly);
}

std::uint64_t calls(const char* name) {
  const auto lock = lock_runtime();
  const auto found = runtime().calls.find(name);
  return found == runtime().calls.end() ? 0 : found->second;
}

const char* report() {
  const auto lock = lock_runtime();
  thread_local std::string text;
  text = format_report();
  return text.c_str();
}

void reset() {
  const auto lock = lock_runtime();
  runtime().calls.clear();
  for (Kernel& kernel : registry().kernels) {
    for (auto& [key, loaded] : kernel.loaded) loaded.counts = {};
  }
}

const char* fault() {
  const auto lock = lock_runtime();
  thread_local std::string text;
  text = runtime().faults.empty() ? "" : runtime().faults.back();
  return text.c_str();
}

void recover() {
  const auto lock = lock_runtime();
  streams().drop_all();
  runtime().faults.clear();
  runtime().options.injections.clear();
  runtime().skips_kernels = false;
  runtime().skews_wgmma = false;
  this_thread().last_error = cudaSuccess;
}

int configure(const char* name, const char* value) {
  const auto lock = lock_runtime();
  return runtime().options.set(name, value) ? 1 : 0;
}

}  // namespace
}  // namespace sim

extern "C" const GpusimApi gpusim_api{sim::counts<false>, sim::counts<true>, sim::calls,
                                      sim::report,        sim::reset,        sim::fault,
                                      sim::recover,       sim::configure};
