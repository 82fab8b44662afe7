#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/protocol.h"

namespace sluice::cli::bench {

// In seconds. Percentiles interpolate between samples, as NumPy's do.
struct Distribution {
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

// Tokens and latencies count only the requests that succeeded.
struct Report {
  std::string model;
  int completed = 0;
  int failed = 0;
  int without_usage = 0;                // completed requests whose token counts are estimates
  std::map<std::string, int> failures;  // by cause
  double duration = 0;                  // from the first request sent to the last one ended
  std::int64_t input_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;

  // Each is empty if there was no sample.
  std::optional<Distribution> first_token;
  std::optional<Distribution> inter_token;  // every gap between two events with output
  std::optional<Distribution> per_token;    // each request's mean, after its first token
  std::optional<Distribution> end_to_end;
};

Report summarize(std::string model, const std::vector<Outcome>& outcomes);

std::string format_table(const Report& report);
std::string format_json(const Report& report);

}  // namespace sluice::cli::bench
