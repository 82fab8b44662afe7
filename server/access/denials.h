// Refusals that are about who asks. Each protocol gives them a status of their own.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace sluice::server {

class Unauthenticated : public RequestError {
 public:
  explicit Unauthenticated(std::string_view message)
      : RequestError(Fault::kInvalid, "", "{}", message) {}
};

class RateLimited : public RequestError {
 public:
  RateLimited(std::chrono::milliseconds wait, std::string_view message)
      : RequestError(Fault::kOverloaded, "", "{}", message), wait_(wait) {}

  std::chrono::milliseconds wait() const { return wait_; }

 private:
  std::chrono::milliseconds wait_;
};

template <class Denial>
bool is(const RequestError& error) {
  return dynamic_cast<const Denial*>(&error) != nullptr;
}

// For a refusal whose end cannot be foreseen.
inline constexpr std::chrono::milliseconds kUsualRetryDelay{1000};

// When the same request is worth sending again, if ever.
inline std::optional<std::chrono::milliseconds> retry_delay(const RequestError& error) {
  if (const auto* limited = dynamic_cast<const RateLimited*>(&error)) return limited->wait();
  const bool passes = error.fault() == Fault::kOverloaded || error.fault() == Fault::kUnavailable;
  return passes ? std::optional(kUsualRetryDelay) : std::nullopt;
}

}  // namespace sluice::server
