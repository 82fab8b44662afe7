#include "server/request_log.h"

#include <algorithm>
#include <array>

#include "base/log_record.h"
#include "server/metrics.h"
#include "server/reply.h"
#include "server/request.h"

namespace sluice::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxLoggedBytes = 128;  // of what a client chose

std::atomic<log::Level> generation_level = log::Level::kDebug;

log::Record record_of(log::Level level, std::string_view message, std::string_view id,
                      std::string_view trace_id, Clock::time_point arrival) {
  log::Record record(level, message);
  record.text("request_id", id.substr(0, kMaxLoggedBytes)).text("trace_id", trace_id);
  // A request that was refused before it had all come has no arrival.
  if (arrival != Clock::time_point{}) {
    record.real("seconds", std::chrono::duration<double>(Clock::now() - arrival).count());
  }
  return record;
}

// `d` in the shape stands for a lower-case hex digit.
bool has_shape(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text, shape, [](char c, char wanted) {
    return wanted == 'd' ? (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f') : c == wanted;
  });
}

bool is_zero(std::string_view digits) {
  return digits.find_first_not_of('0') == std::string_view::npos;
}

bool is_routine(const Exchange& exchange) {
  constexpr std::array<std::string_view, 5> kPaths = {"/live", "/ready", "/health", "/ping",
                                                      "/metrics"};
  return exchange.status != 401 && std::ranges::find(kPaths, exchange.path) != kPaths.end();
}

}  // namespace

void AccessLog::operator()(const Exchange& exchange) const {
  const bool routine = is_routine(exchange);
  if (Metrics* metrics = metrics_; metrics != nullptr && !routine) {
    metrics->record_exchange(exchange.protocol, exchange.status);
  }
  const log::Level level = routine ? log::Level::kDebug : level_;
  record_of(level, "request", exchange.id, exchange.trace_id, exchange.arrival)
      .text("protocol", name_of(exchange.protocol))
      .text("method", exchange.method.substr(0, kMaxLoggedBytes))
      .text("path", exchange.path.substr(0, kMaxLoggedBytes))
      .count("status", exchange.status)
      .text("key", exchange.key)
      .write();
}

std::string_view name_of(Protocol protocol) {
  return protocol == Protocol::kHttp ? "http" : "grpc";
}

std::string trace_id_of(std::string_view traceparent) {
  // The version, the trace, the parent span and the flags.
  constexpr std::string_view kShape = "dd-dddddddddddddddddddddddddddddddd-dddddddddddddddd-dd";
  if (!has_shape(traceparent.substr(0, kShape.size()), kShape)) return "";
  const std::string_view version = traceparent.substr(0, 2);
  const std::string_view trace = traceparent.substr(3, 32);
  const std::string_view parent = traceparent.substr(36, 16);
  const std::string_view rest = traceparent.substr(kShape.size());
  const bool ends_well = rest.empty() || (version != "00" && rest.front() == '-');
  if (version == "ff" || is_zero(trace) || is_zero(parent) || !ends_well) return "";
  return std::string(trace);
}

void set_generation_log_level(log::Level level) { generation_level = level; }

void log_generation(const GenerationRequest& request, const Usage& usage,
                    std::string_view outcome) {
  record_of(generation_level, "generation", request.id, request.trace_id, request.arrival)
      .text("outcome", outcome)
      .count("prompt_tokens", usage.prompt_tokens)
      .count("cached_tokens", usage.cached_tokens)
      .count("completion_tokens", usage.completion_tokens)
      .write();
}

void log_failure(const GenerationRequest& request, std::string_view cause) {
  record_of(log::Level::kError, "request failed", request.id, request.trace_id, request.arrival)
      .text("cause", cause)
      .write();
}

}  // namespace sluice::server
