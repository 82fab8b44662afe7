#pragma once

#include <memory>

#include "kernels/device.h"

namespace sluice::kernels::reference {

// Every operation written out plainly in double precision: the meaning that fast devices are
// tested against.
std::unique_ptr<Device> make_device();

}  // namespace sluice::kernels::reference
