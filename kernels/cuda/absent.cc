// Takes the place of device.cc in builds without CUDA.
#include "base/error.h"
#include "kernels/cuda/baseline/baseline.h"
#include "kernels/cuda/device.h"

namespace sluice::kernels::cuda {
namespace {

constexpr const char* kReason = "this build has no CUDA back end";

}  // namespace

std::optional<std::string> why_unavailable() { return kReason; }

std::unique_ptr<Device> make_device(const Options& /*options*/) { throw Error("{}", kReason); }

std::unique_ptr<Baseline> make_baseline() { throw Error("{}", kReason); }

}  // namespace sluice::kernels::cuda
