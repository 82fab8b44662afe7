#include "cli/bench/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace sluice::cli::bench {
namespace {

constexpr int kJsonVersion = 1;

// Causes that quote a request's own numbers could otherwise give a line each.
constexpr std::size_t kMaxCauses = 10;

struct Latency {
  const char* key;
  const char* label;
  std::optional<Distribution> Report::* distribution;
};

constexpr auto kLatencies = std::to_array<Latency>({
    {"ttft_ms", "First token", &Report::first_token},
    {"itl_ms", "Inter-token", &Report::inter_token},
    {"tpot_ms", "Per output token", &Report::per_token},
    {"e2e_ms", "End to end", &Report::end_to_end},
});

std::optional<Distribution> describe(std::vector<double> samples) {
  if (samples.empty()) return std::nullopt;
  std::ranges::sort(samples);
  const auto percentile = [&samples](double share) {
    const double rank = share * (samples.size() - 1);
    return std::lerp(samples[std::floor(rank)], samples[std::ceil(rank)], rank - std::floor(rank));
  };
  return Distribution{.mean = std::reduce(samples.begin(), samples.end()) / samples.size(),
                      .p50 = percentile(0.5),
                      .p90 = percentile(0.9),
                      .p95 = percentile(0.95),
                      .p99 = percentile(0.99),
                      .max = samples.back()};
}

void count(const Outcome& outcome, Report& report) {
  if (!outcome.failure.empty()) {
    const bool listed =
        report.failures.size() < kMaxCauses || report.failures.contains(outcome.failure);
    ++report.failures[listed ? outcome.failure : "other causes"];
    ++report.failed;
    return;
  }
  ++report.completed;
  if (!outcome.has_usage) ++report.without_usage;
  report.input_tokens += outcome.input_tokens;
  report.cached_tokens += outcome.cached_tokens;
  report.output_tokens += outcome.output_tokens;
}

void measure(const std::vector<Outcome>& outcomes, Report& report) {
  std::vector<double> first_token;
  std::vector<double> inter_token;
  std::vector<double> per_token;
  std::vector<double> end_to_end;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.failure.empty()) continue;
    const std::vector<double>& times = outcome.token_times;
    first_token.push_back(times.front() - outcome.sent);
    end_to_end.push_back(outcome.ended - outcome.sent);
    for (std::size_t i = 1; i < times.size(); ++i) inter_token.push_back(times[i] - times[i - 1]);
    if (outcome.output_tokens > 1) {
      per_token.push_back((outcome.ended - times.front()) / (outcome.output_tokens - 1));
    }
  }
  report.first_token = describe(std::move(first_token));
  report.inter_token = describe(std::move(inter_token));
  report.per_token = describe(std::move(per_token));
  report.end_to_end = describe(std::move(end_to_end));
}

double per_second(const Report& report, double amount) {
  return report.duration > 0 ? amount / report.duration : 0;
}

}  // namespace

Report summarize(std::string model, const std::vector<Outcome>& outcomes) {
  Report report{.model = std::move(model)};
  if (outcomes.empty()) return report;
  report.duration = std::ranges::max_element(outcomes, {}, &Outcome::ended)->ended -
                    std::ranges::min_element(outcomes, {}, &Outcome::sent)->sent;
  for (const Outcome& outcome : outcomes) count(outcome, report);
  measure(outcomes, report);
  return report;
}

std::string format_table(const Report& report) {
  std::string table = fmt::format("{}: {} completed and {} failed in {:.2f} s\n\n", report.model,
                                  report.completed, report.failed, report.duration);
  table += fmt::format("{:<18}{:>12}{:>12}\n", "", "total", "per second");
  const auto add_total = [&](std::string_view label, std::int64_t total) {
    table += fmt::format("{:<18}{:>12}{:>12.2f}\n", label, total, per_second(report, total));
  };
  add_total("Requests", report.completed);
  add_total("Input tokens", report.input_tokens);
  add_total("  of them cached", report.cached_tokens);
  add_total("Output tokens", report.output_tokens);

  table += fmt::format("\n{:<18}{:>12}{:>12}{:>12}{:>12}{:>12}\n", "Milliseconds", "mean", "p50",
                       "p90", "p99", "max");
  for (const Latency& latency : kLatencies) {
    const std::optional<Distribution>& times = report.*latency.distribution;
    if (!times) continue;
    table += fmt::format("{:<18}", latency.label);
    for (const double seconds : {times->mean, times->p50, times->p90, times->p99, times->max}) {
      table += fmt::format("{:>12.2f}", 1000 * seconds);
    }
    table += '\n';
  }

  if (report.without_usage > 0) {
    table += fmt::format("\n{} replies had no usage, so their token counts are estimates.\n",
                         report.without_usage);
  }
  if (report.failed > 0) table += "\nFailures\n";
  for (const auto& [cause, times] : report.failures)
    table += fmt::format("{:>6}  {}\n", times, cause);
  return table;
}

std::string format_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json json = {
      {"version", kJsonVersion},
      {"model", report.model},
      {"completed", report.completed},
      {"failed", report.failed},
      {"failures", report.failures},
      {"without_usage", report.without_usage},
      {"duration_s", report.duration},
      {"input_tokens", report.input_tokens},
      {"cached_tokens", report.cached_tokens},
      {"output_tokens", report.output_tokens},
      {"requests_per_s", per_second(report, report.completed)},
      {"input_tokens_per_s", per_second(report, report.input_tokens)},
      {"output_tokens_per_s", per_second(report, report.output_tokens)},
  };
  for (const Latency& latency : kLatencies) {
    Json& entry = json[latency.key];
    if (const std::optional<Distribution>& times = report.*latency.distribution) {
      entry = {{"mean", 1000 * times->mean}, {"p50", 1000 * times->p50},
               {"p90", 1000 * times->p90},   {"p95", 1000 * times->p95},
               {"p99", 1000 * times->p99},   {"max", 1000 * times->max}};
    }
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace sluice::cli::bench
