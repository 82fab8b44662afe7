#include "base/error.h"

#include <cstdlib>

#include "base/log.h"

namespace sluice {

void broken_invariant(const char* condition, std::source_location where) {
  log::error("bug: {} does not hold at {}:{}", condition, where.file_name(), where.line());
  std::abort();
}

}  // namespace sluice
