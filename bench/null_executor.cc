// What Sluice costs apart from the model, with an executor that takes no time.
//
//   null-executor                              times the step loop
//   null-executor MODEL --host HOST --port N   serves HTTP with MODEL's tokenizer, until killed
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <latch>
#include <string>
#include <vector>

#include "scheduler/step_loop.h"
#include "server/http_front_end.h"
#include "server/pipeline.h"

namespace sluice {
namespace {

using scheduler::Clock;

constexpr int kSequences = 256;
constexpr int kContext = 8192;
constexpr int kBlockTokens = 16;

// Gives each sequence a token, and times what the loop does between two steps that are full.
class NullExecutor final : public scheduler::Executor {
 public:
  explicit NullExecutor(int vocab_size)
      : capacity_{.vocab_size = vocab_size,
                  .max_model_len = kContext,
                  .max_sequences = kSequences,
                  .token_budget = kContext,
                  .block_size = kBlockTokens,
                  .num_blocks = kSequences * kContext / kBlockTokens,
                  .cache_groups = {{}}} {}

  const scheduler::Capacity& capacity() const override { return capacity_; }
  std::uint64_t heartbeat() const override { return 0; }

  void submit(scheduler::Plan plan) override {
    if (plan.chunks.size() == kSequences && plan_.chunks.size() == kSequences) {
      microseconds.push_back(
          std::chrono::duration<double, std::micro>(Clock::now() - collected_).count());
    }
    plan_ = std::move(plan);
  }

  scheduler::StepResult collect() override {
    scheduler::StepResult result{std::vector<scheduler::ChunkResult>(plan_.chunks.size())};
    for (std::size_t i = 0; i < plan_.chunks.size(); ++i) {
      next_token_ = (next_token_ + 7919) % capacity_.vocab_size;
      if (plan_.chunks[i].sample) result.chunks[i].tokens = {next_token_};
    }
    collected_ = Clock::now();
    return result;
  }

  std::vector<double> microseconds;

 private:
  scheduler::Capacity capacity_;
  scheduler::Plan plan_;
  TokenId next_token_ = 0;
  Clock::time_point collected_;
};

void time_steps(int prompt_length) {
  NullExecutor executor(49'152);
  std::latch ended(kSequences);
  std::vector<scheduler::Request> requests(kSequences);
  for (TokenId token = 0; scheduler::Request & request : requests) {
    request.prompt.assign(prompt_length, ++token);
    request.sampling.stop_tokens = {executor.capacity().vocab_size};
    request.max_tokens = 1024;
    request.on_output = [&ended](const scheduler::Output& output) {
      if (output.finish) ended.count_down();
    };
  }
  scheduler::StepLoop loop(executor);
  const std::vector<scheduler::RequestHandle> handles = loop.submit(std::move(requests));
  ended.wait();
  loop.stop();

  std::vector<double>& times = executor.microseconds;
  double sum = 0;
  for (const double time : times) sum += time;
  std::ranges::sort(times);
  fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} |\n", prompt_length, times[times.size() / 2],
             sum / static_cast<double>(times.size()), times[times.size() * 99 / 100]);
}

void serve(const std::string& model, const std::string& host, int port) {
  server::TextModel text = server::load_text_model({.model_dir = model});
  NullExecutor executor(text.tokenizer.vocab_size());
  server::Pipeline pipeline(std::move(text), executor, {.model_names = {"null"}});
  const auto http =
      server::listen_while_loading({.host = host, .port = static_cast<std::uint16_t>(port)});
  server::serve_http(*http, pipeline);
  ::pause();
}

}  // namespace
}  // namespace sluice

int main(int count, char** arguments) {
  if (count == 6) {
    sluice::serve(arguments[1], arguments[3], std::stoi(arguments[5]));
  } else if (count == 1) {
    fmt::print("| Prompt tokens | Median step, µs | Mean | p99 |\n|---|---|---|---|\n");
    for (const int prompt_length : {128, 4096}) sluice::time_steps(prompt_length);
  } else {
    fmt::print(stderr, "usage: null-executor [MODEL --host HOST --port PORT]\n");
    return EXIT_FAILURE;
  }
}
