// Three ways to fail: Error stops start-up, RequestError fails one request, and a failed
// SLUICE_CHECK, which is a bug, stops the process.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

namespace sluice {

// A fault that the user can fix. The message is one line and names the file or flag.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Each protocol maps these to its own status codes.
enum class Fault : std::uint8_t {
  kInvalid,          // malformed, out of range or unsupported
  kContextOverflow,  // longer than the model's context
  kNotFound,         // no such model or route
  kOverloaded,       // the queue is full; worth retrying
  kUnavailable,      // shutting down
  kInternal,
};

// Fails one request. `field` is the request field at fault, or empty; the message gives the fix.
class RequestError : public Error {
 public:
  template <class... Args>
  RequestError(Fault fault, std::string field, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), fault_(fault), field_(std::move(field)) {}

  Fault fault() const { return fault_; }
  const std::string& field() const { return field_; }

 private:
  Fault fault_;
  std::string field_;
};

[[noreturn]] void broken_invariant(const char* condition,
                                   std::source_location where = std::source_location::current());

}  // namespace sluice

// Stays on in optimized builds.
#define SLUICE_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::sluice::broken_invariant(#condition))
