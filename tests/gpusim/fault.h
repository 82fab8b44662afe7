#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace sim {

// Decides which error code the program sees.
enum class FaultKind : std::uint8_t {
  kUnsupported,  // PTX that the simulator does not know
  kAddress,
  kAlignment,
  kAssertion,
  kOther,  // races, deadlocks and traps
};

class Fault : public std::runtime_error {
 public:
  Fault(FaultKind fault_kind, int faulting_lane, const std::string& message)
      : std::runtime_error(message), kind(fault_kind), lane(faulting_lane) {}

  FaultKind kind;
  int lane;
};

// Out of line, so that a check costs its caller little code.
[[noreturn]] void throw_fault(FaultKind kind, int lane, fmt::string_view format,
                              fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(FaultKind kind, int lane, fmt::format_string<const Args&...> format,
                       const Args&... args) {
  throw_fault(kind, lane, format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_fault(FaultKind::kUnsupported, 0, format, fmt::make_format_args(args...));
}

}  // namespace sim
