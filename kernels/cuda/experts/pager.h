// This header needs no CUDA toolkit, and is there in every build.
#pragma once

#include <memory>

#include "kernels/device.h"
#include "kernels/offload/pager.h"

namespace sluice::kernels::cuda {

// `gpu` came from make_device(). It must outlive the pager, and the two share a thread.
std::unique_ptr<offload::Pager> make_pager(Device& gpu);

}  // namespace sluice::kernels::cuda
