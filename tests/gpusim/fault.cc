#include "tests/gpusim/fault.h"

namespace sim {

void throw_fault(FaultKind kind, int lane, fmt::string_view format, fmt::format_args args) {
  throw Fault(kind, lane, fmt::vformat(format, args));
}

}  // namespace sim
