#include <algorithm>
#include <cmath>

#include "kernels/reference/device.h"
#include "tests/engine/support.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using engine::EngineOptions;
using scheduler::Request;

const std::vector<std::string> kFixtures{
    "gpt2",    "gpt_oss", "granitemoe", "llama",     "llama3", "llama_yarn", "mistral",
    "mixtral", "olmoe",   "qwen2",      "qwen2_moe", "qwen3",  "qwen3_moe",  "qwen3_moe_mixed"};

// The oracle keeps its keys and values in f32, and we round them to f16, which moves even the
// reference by 0.015. Every setting that a fixture covers moves its logits by more than 0.2.
constexpr double kTolerance = 0.025;

double largest_error(scheduler::Executor& executor, const std::string& name) {
  const int vocab = executor.capacity().vocab_size;
  const Expected expected(name, vocab);
  const Request request{.prompt = expected.tokens,
                        .sampling = {.logprobs = vocab, .prompt_logprobs = vocab},
                        .max_tokens = 1};
  Answer answer = run(executor, {request}).answers[0];
  answer.prompt_scores.push_back(answer.scores.at(0));
  REQUIRE(answer.prompt_scores.size() == Expected::kTokens);

  double largest = 0;
  for (int row = 0; row < Expected::kTokens; ++row) {
    const auto logits = std::span(expected.logits).subspan(row * vocab, vocab);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    REQUIRE(std::ssize(answer.prompt_scores[row].top) == vocab);
    for (const auto& [token, logprob] : answer.prompt_scores[row].top) {
      largest = std::max(largest, std::abs(logprob - (logits[token] - std::log(total))));
    }
  }
  return largest;
}

TEST_CASE("every family's logits agree with transformers") {
  const std::string name = GENERATE(from_range(kFixtures));
  INFO(name);
  const EngineOptions options{.model_dir = fixture(name), .threads = 2};
  CHECK(largest_error(*engine::load(options), name) < kTolerance);
  CHECK(largest_error(*engine::load(options, kernels::reference::make_device()), name) <
        kTolerance);
}

// Each is sampled, penalized and scored, and all start with the same two blocks.
std::vector<Request> varied_requests() {
  std::vector<Request> requests;
  for (const int length : {70, 33, 100, 41, 64, 5, 9, 3, 7, 2}) {
    Request request{.sampling = {.temperature = 0.9F,
                                 .top_p = 0.95F,
                                 .repetition_penalty = 1.1F,
                                 .frequency_penalty = 0.2F,
                                 .seed = static_cast<std::uint64_t>(length),
                                 .logprobs = 3},
                    .max_tokens = 50};
    if (length == 41) request.sampling.prompt_logprobs = 2;
    for (int i = 0; i < length; ++i) request.prompt.push_back((i < 32 ? 7 * i : length * i) % 300);
    requests.push_back(request);
  }
  return requests;
}

TEST_CASE("a request gets the same bits however it is scheduled") {
  const std::string name = GENERATE(from_range(kFixtures));
  INFO(name);
  const std::vector<Request> requests = varied_requests();
  EngineOptions options{.model_dir = fixture(name), .threads = 1, .max_model_len = 160};
  std::vector<Answer> alone;
  for (const auto executor = engine::load(options); const Request& request : requests) {
    alone.push_back(run(*executor, {request}).answers[0]);
    REQUIRE(alone.back().scores.size() == 50);
  }

  SECTION("batched, on more threads") {
    options.threads = 3;
    CHECK(run(*engine::load(options), requests).answers == alone);
  }
  SECTION("chunked") {
    options.max_num_batched_tokens = 7;
    CHECK(run(*engine::load(options), requests).answers == alone);
  }
  SECTION("cached") {
    const Run cached = run(*engine::load(options), requests, {.in_turn = true});
    CHECK(cached.stats.prefix_hits > 0);
    CHECK(cached.answers == alone);
  }
  SECTION("preempted, with tokens named before they are sampled") {
    const auto executor = engine::load(options);
    const Run preempted = run(*executor, requests, {.plans_in_flight = 3, .scarce_blocks = true});
    // A sliding window gives blocks back as it goes, so those sequences all fit.
    const auto& groups = executor->capacity().cache_groups;
    if (groups == std::vector<scheduler::CacheGroup>(1)) CHECK(preempted.stats.preemptions > 0);
    CHECK(preempted.answers == alone);
  }
}

}  // namespace
}  // namespace sluice::test
