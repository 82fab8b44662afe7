#include "server/random.h"

#include <unistd.h>

#include "base/error.h"

namespace sluice::server {

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  SLUICE_CHECK(::getentropy(&bits, sizeof bits) == 0);
  return bits;
}

}  // namespace sluice::server
