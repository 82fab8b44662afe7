// What cannot be arranged with a real model: exact tokens, several to a step, and a sick engine.
#include "server/pipeline.h"

#include <atomic>
#include <limits>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "base/error.h"
#include "tests/support/catch.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

// Continues every prompt with the same tokens.
class ScriptedExecutor final : public scheduler::Executor {
 public:
  const scheduler::Capacity& capacity() const override { return capacity_; }
  void submit(scheduler::Plan plan) override { plan_ = std::move(plan); }
  std::uint64_t heartbeat() const override { return steps_; }

  scheduler::StepResult collect() override {
    const std::lock_guard lock(pause);
    if (lost) throw std::runtime_error("the device fell off the bus");
    ++steps_;
    for (const scheduler::Admission& admission : plan_.admissions) {
      prompt_lengths_.at(admission.slot) = admission.prompt_length;
    }
    scheduler::StepResult result;
    for (const scheduler::Chunk& chunk : plan_.chunks) {
      scheduler::ChunkResult& output = result.chunks.emplace_back();
      for (int i = 0; chunk.sample && i < tokens_per_step; ++i) {
        const std::size_t at = chunk.end() - prompt_lengths_[chunk.slot] + i;
        output.tokens.push_back(script[at % script.size()]);
        output.scores.push_back({.chosen = {output.tokens.back(), -1}});
      }
    }
    return result;
  }

  std::vector<TokenId> script;
  int tokens_per_step = 1;
  std::mutex pause;
  std::atomic<bool> lost = false;

 private:
  scheduler::Capacity capacity_{.vocab_size = 411,
                                .max_model_len = 256,
                                .max_sequences = 4,
                                .token_budget = 64,
                                .block_size = 16,
                                .num_blocks = 64,
                                .cache_groups = {scheduler::CacheGroup{}}};
  scheduler::Plan plan_;
  std::vector<int> prompt_lengths_ = std::vector<int>(4);
  std::atomic<std::uint64_t> steps_ = 0;
};

struct Rig {
  explicit Rig(const std::string& script, std::size_t max_buffered_bytes = 1 << 20)
      : pipeline(load_text_model({.model_dir = "tests/fixtures/models/llama"}), executor,
                 {.model_names = {"tiny"},
                  .max_buffered_output_bytes = max_buffered_bytes,
                  .step_loop = {.stall_timeout = 20ms}}) {
    executor.script = pipeline.tokenize(script, /*add_special_tokens=*/false);
  }

  std::unique_ptr<Generation> start(GenerationOptions options, WakeCallback wake = {}) {
    options.logprobs = 0;
    GenerationRequest request;
    request.prompts.emplace_back("Hello");
    request.options = std::move(options);
    return pipeline.start(std::move(request), std::move(wake));
  }

  ScriptedExecutor executor;
  Pipeline pipeline;
};

std::vector<Delta> read_all(Generation& generation) {
  std::vector<Delta> choices;
  while (!generation.finished()) fold(choices, generation.wait());
  return choices;
}

template <class Condition>
bool eventually(const Condition& condition) {
  for (int i = 0; i < 60'000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

bool has_metric(Pipeline& pipeline, const std::string& name, int value) {
  return pipeline.render_metrics().find(fmt::format(R"({}{{engine="0",model_name="tiny"}} {})",
                                                    name, value)) != std::string::npos;
}

TEST_CASE("tokens past a stop string are trimmed, however many a step brings") {
  Rig rig("1, 2, 3, 4, 5, 6, 7");
  rig.executor.tokens_per_step = GENERATE(1, 3, 7);
  const auto generation = rig.start({.n = 2, .stop = {"4, 5"}});
  const std::vector<TokenId> kept = rig.pipeline.tokenize("1, 2, 3, 4, 5", false);
  for (const Delta& choice : read_all(*generation)) {
    CHECK(choice.text == "1, 2, 3, ");
    CHECK(choice.tokens == kept);
    CHECK(choice.scores.size() == kept.size());
    CHECK(std::get<std::string>(choice.stop_reason) == "4, 5");
  }
  CHECK(generation->usage().completion_tokens == 2 * std::ssize(kept));
}

TEST_CASE("an end token releases held text and an unfinished character") {
  Rig rig("the gate");
  rig.executor.script.push_back(*rig.pipeline.text_model().tokenizer.find("Ã"));  // the byte C3
  rig.executor.script.push_back(*rig.pipeline.text_model().tokenizer.find("<|im_end|>"));
  const Delta choice = read_all(*rig.start({.stop = {"gate\uFFFD!"}})).at(0);
  CHECK(choice.text == "the gate\uFFFD");
  CHECK(choice.tokens == rig.executor.script);
  CHECK(choice.finish_reason == FinishReason::kStop);
}

TEST_CASE("a reader that lags is woken once and gets one delta") {
  Rig rig(" the");
  std::atomic<int> wakes = 0;
  const auto lagging = rig.start({.max_tokens = 50}, [&] { ++wakes; });
  read_all(*rig.start({.max_tokens = 60}));
  const std::vector<Delta> deltas = lagging->poll();
  REQUIRE(deltas.size() == 1);
  CHECK(deltas[0].tokens.size() == 50);
  CHECK(lagging->finished());
  CHECK(wakes == 1);
}

TEST_CASE("a reader that lags too far fails alone") {
  Rig rig(" the", 5000);
  const auto lagging = rig.start({.max_tokens = 200});
  CHECK(eventually([&] {
    return has_metric(rig.pipeline, "num_requests_waiting", 0) &&
           has_metric(rig.pipeline, "num_requests_running", 0);
  }));
  CHECK(read_all(*rig.start({.max_tokens = 5})).at(0).tokens.size() == 5);
  CHECK_THROWS_WITH(lagging->wait(), ContainsSubstring("5000 bytes"));
}

TEST_CASE("a dropped generation is cancelled and wakes nobody") {
  Rig rig(" the");
  std::atomic<int> wakes = 0;
  {
    const std::lock_guard paused(rig.executor.pause);
    rig.start({}, [&] { ++wakes; });
  }
  read_all(*rig.start({.max_tokens = 3}));
  CHECK(has_metric(rig.pipeline, "num_requests_running", 0));
  CHECK(wakes == 0);
}

TEST_CASE("health fails while work waits and nothing advances, and then recovers") {
  Rig rig(" the");
  std::unique_lock paused(rig.executor.pause);
  CHECK(rig.pipeline.health() == Health::kServing);
  const auto generation = rig.start({.max_tokens = 1});
  CHECK(eventually([&] { return rig.pipeline.health() == Health::kStalled; }));
  paused.unlock();
  read_all(*generation);
  CHECK(eventually([&] { return rig.pipeline.health() == Health::kServing; }));
}

TEST_CASE("a lost engine fails live requests and refuses new ones") {
  Rig rig(" the");
  rig.executor.lost = true;
  const auto generation = rig.start({});
  CHECK_THROWS_WITH(generation->wait(), ContainsSubstring("the engine failed"));
  CHECK_THROWS_AS(generation->poll(), RequestError);
  CHECK_FALSE(generation->finished());
  CHECK(eventually([&] { return rig.pipeline.health() == Health::kStopped; }));
  CHECK_THROWS_AS(rig.start({}), RequestError);
}

TEST_CASE("values that JSON cannot carry are refused too") {
  Rig rig(" the");
  const double nan = std::numeric_limits<double>::quiet_NaN();
  CHECK_THROWS_WITH(rig.start({.temperature = nan}), ContainsSubstring("temperature must be"));
  CHECK_THROWS_WITH(rig.start({.logit_bias = {{5, nan}}}), ContainsSubstring("logit_bias must be"));
  CHECK_THROWS_WITH(rig.start({.stop = {"\xC3"}}), ContainsSubstring("stop must be valid UTF-8"));
  CHECK_THROWS_WITH(rig.start({.stop = {""}}), ContainsSubstring("stop may not have an empty"));
}

}  // namespace
}  // namespace sluice::server
