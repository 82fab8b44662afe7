#pragma once

#include <cstddef>

#include "kernels/buffer.h"

namespace sluice::kernels::cuda {

// Both are aligned to 256 bytes, are not cleared, and throw Error when memory runs out.
Buffer allocate_on_device(std::size_t bytes);
Buffer allocate_pinned(std::size_t bytes);

}  // namespace sluice::kernels::cuda
