#pragma once

#include <memory>

#include "kernels/device.h"

namespace sluice::kernels::reference {

// Every operation written out plainly in double precision: the meaning that fast devices are
// tested against. Given a 16-bit `narrow` type, it rounds to that type whatever a GPU does:
// weights, the inputs of products, queries and the cache.
std::unique_ptr<Device> make_device(DType narrow = DType::kF32);

}  // namespace sluice::kernels::reference
