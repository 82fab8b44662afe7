#include "cli/bench/bench.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "cli/bench/report.h"
#include "cli/bench/trace.h"
#include "cli/signals.h"

namespace sluice::cli::bench {
namespace {

constexpr int kDefaultCount = 64;
constexpr int kDefaultLength = 128;

Setter rate_or_inf(std::optional<double>& target) {
  return [&target](std::string_view value) {
    if (value != "inf") target = parse_real(value, 0.001, 1e6);
  };
}

std::vector<Job> replayed_jobs(const Options& options) {
  if (options.request_rate) {
    throw Error("--request-rate does not go with --trace; use --trace-speed");
  }
  std::vector<Job> jobs = read_trace(options.trace);
  jobs.resize(std::min<std::size_t>(jobs.size(), options.num_prompts.value_or(kMaxInt)));
  for (Job& job : jobs) {
    job.arrival /= options.trace_speed.value_or(1);
    job.input_len = std::min(job.input_len, options.input_len.value_or(kMaxInt));
    job.output_len = std::min(job.output_len, options.output_len.value_or(kMaxInt));
  }
  return jobs;
}

std::vector<Job> make_jobs(const Options& options) {
  if (!options.trace.empty()) return replayed_jobs(options);
  if (options.trace_speed) throw Error("--trace-speed needs --trace");
  return synthetic_jobs(
      options.num_prompts.value_or(kDefaultCount), options.input_len.value_or(kDefaultLength),
      options.output_len.value_or(kDefaultLength), options.request_rate, options.style.seed);
}

// Short, and with prompts of their own, so that they leave nothing useful in a prefix cache.
std::vector<Job> warmup_jobs(int count, const Job& first) {
  constexpr int kLongestWarmup = 32;
  std::vector<Job> jobs(count);
  for (int i = 0; i < count; ++i) {
    jobs[i] = {.id = -1 - i,
               .input_len = std::min(first.input_len, kLongestWarmup),
               .output_len = std::min(first.output_len, kLongestWarmup)};
  }
  return jobs;
}

Target choose_target(const Options& options) {
  Target target = options.target;
  if (target.url.empty()) throw Error("no URL was given; try 'sluice bench http://127.0.0.1:8000'");
  if (target.api_key.empty()) target.api_key = environment_variable("OPENAI_API_KEY").value_or("");
  return target;
}

RequestStyle choose_style(const Options& options, const Client& client) {
  RequestStyle style = options.style;
  const bool chat = style.endpoint == Endpoint::kChat;
  style.text_prompts = options.text_prompts.value_or(chat);
  if (chat && !style.text_prompts) throw Error("--endpoint chat needs --prompt-format text");
  if (style.model.empty()) style.model = client.first_model();
  return style;
}

}  // namespace

Flags flags_for(Options& options) {
  RequestStyle& style = options.style;
  return {
      {"url", "URL", "The server, such as http://127.0.0.1:8000", text(options.target.url)},
      {"model", "NAME", "The model to ask for (default: the first listed)", text(style.model)},
      {"api-key", "KEY", "A bearer token (default: $OPENAI_API_KEY)", text(options.target.api_key)},
      {"endpoint", "completions|chat", "The route to load (default: completions)",
       one_of(style.endpoint, {{"completions", Endpoint::kCompletions},
                               {"chat", Endpoint::kChat},
                               {"/v1/completions", Endpoint::kCompletions},
                               {"/v1/chat/completions", Endpoint::kChat}})},
      {"num-prompts", "N", "Requests to send (default: 64, or the whole trace)",
       integer(options.num_prompts, 1, 10'000'000)},
      {"input-len", "N", "Prompt tokens (default: 128); for a trace, the most",
       integer(options.input_len, 1, kMaxLength)},
      {"output-len", "N", "Output tokens (default: 128); for a trace, the most",
       integer(options.output_len, 1, kMaxLength)},
      {"max-concurrency", "N", "Requests in flight (default: no limit)",
       integer(options.max_concurrency, 1)},
      {"request-rate", "X", "Poisson arrivals per second (default: inf, all at once)",
       rate_or_inf(options.request_rate)},
      {"trace", "FILE", "Replay an Azure CSV or Mooncake JSONL trace", text(options.trace)},
      {"trace-speed", "X", "Replay it this many times faster (default: 1)",
       real(options.trace_speed, 0.001, 1e6)},
      {"prompt-format", "tokens|text", "Random ids, or random words (the default for chat)",
       one_of(options.text_prompts, {{"tokens", false}, {"text", true}})},
      {"vocab-size", "N", "Random ids stay below this (default: 32000)",
       integer(style.vocab_size, 1)},
      {"seed", "N", "For prompts and arrivals (default: 0)", integer(style.seed, 0)},
      {"temperature", "X", "For sampling (default: 0)", real(style.temperature, 0, 2)},
      {"ignore-eos", "", "Make every reply its full length (default: on)",
       toggle(style.ignore_eos)},
      {"num-warmups", "N", "Short requests sent first and not counted (default: 1)",
       integer(options.num_warmups, 0, 10'000)},
      {"timeout", "SECONDS", "Give a request up after this long (default: 3600)",
       seconds(options.target.timeout, 0.001)},
      {"json", "", "Print JSON instead of a table", toggle(options.json)},
  };
}

int run(const Options& options) {
  const std::vector<Job> jobs = make_jobs(options);
  Client client(choose_target(options));
  const RequestStyle style = choose_style(options, client);
  const int concurrency = options.max_concurrency.value_or(kMaxInt);

  const std::vector<Job> warmups = warmup_jobs(options.num_warmups, jobs.front());
  for (const Outcome& outcome : client.send(warmups, style, concurrency, [] { return false; })) {
    if (!outcome.failure.empty()) throw Error("the warm-up request failed: {}", outcome.failure);
  }

  const Interruption interruption({SIGINT, SIGTERM});
  const Report report = summarize(
      style.model, client.send(jobs, style, concurrency, [&] { return interruption.requested(); }));
  fmt::print("{}", options.json ? format_json(report) : format_table(report));
  return report.completed == std::ssize(jobs) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace sluice::cli::bench
