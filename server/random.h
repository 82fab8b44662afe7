#pragma once

#include <cstdint>

namespace sluice::server {

// For seeds and request ids. Unpredictable, and safe from any thread.
std::uint64_t random_bits();

}  // namespace sluice::server
