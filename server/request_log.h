// What is logged about requests. It never includes a prompt, a reply or a secret.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/log.h"

namespace sluice::server {

class Metrics;
struct GenerationRequest;
struct Usage;

enum class Protocol : std::uint8_t { kHttp, kGrpc };

// A request that has ended, in any way, as its transport saw it.
struct Exchange {
  Protocol protocol = Protocol::kHttp;
  std::string_view method;  // "POST", or gRPC's "Generate"
  std::string_view path;    // HTTP only
  int status = 0;           // gRPC's code, or HTTP's, with 499 for a client that left before it
  std::string_view id;
  std::string_view trace_id;
  std::string_view key;  // the name of the client's API key
  std::chrono::steady_clock::time_point arrival;
};

// Called on a transport's threads, so it must not block.
using ExchangeObserver = std::function<void(const Exchange&)>;

// The observer that logs exchanges and counts them. Probes and scrapes, which come all day, are
// logged only at the debug level and not counted.
class AccessLog {
 public:
  explicit AccessLog(log::Level level) : level_(level) {}

  // Once there is a model. `metrics` must outlive the transports.
  void count_in(Metrics& metrics) { metrics_ = &metrics; }

  void operator()(const Exchange& exchange) const;

 private:
  log::Level level_;
  std::atomic<Metrics*> metrics_ = nullptr;
};

std::string_view name_of(Protocol protocol);

// The 32 hex digits of the trace in a W3C traceparent header, or nothing if that is malformed.
std::string trace_id_of(std::string_view traceparent);

// Generations are logged at the debug level, unless this raises it.
void set_generation_log_level(log::Level level);

void log_generation(const GenerationRequest& request, const Usage& usage, std::string_view outcome);
void log_failure(const GenerationRequest& request, std::string_view cause);

}  // namespace sluice::server
