// The way in to the CUDA back end. This header needs no CUDA toolkit, and is there in every build.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/device.h"

namespace sluice::kernels::cuda {

struct Options {
  bool graphs = true;  // replay decode steps as CUDA graphs
  int threads = 1;     // that read weights
};

// Empty if there is a GPU that the kernels can run on.
std::optional<std::string> why_unavailable();

// Opens the first visible GPU. Throws Error if it cannot.
std::unique_ptr<Device> make_device(const Options& options = {});

}  // namespace sluice::kernels::cuda
