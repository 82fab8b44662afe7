#include "tests/engine/support.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "scheduler/scheduler.h"

namespace sluice::test {

std::filesystem::path fixture(const std::string& name) { return "tests/fixtures/models/" + name; }

Expected::Expected(const std::string& name, int vocab_size)
    : tokens(kTokens), logits(kTokens * vocab_size) {
  const File file(fixture(name) / "expected.safetensors");
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  const auto header = nlohmann::json::parse(read_file(file.path()).substr(sizeof length, length));
  const auto read = [&](const char* tensor, std::span<std::byte> out) {
    const std::array<std::uint64_t, 2> offsets = header[tensor]["data_offsets"];
    SLUICE_CHECK(offsets[1] - offsets[0] == out.size());
    file.read(sizeof length + length + offsets[0], out);
  };
  read("tokens", std::as_writable_bytes(std::span(tokens)));
  read("logits", std::as_writable_bytes(std::span(logits)));
}

Run run(scheduler::Executor& executor, const std::vector<scheduler::Request>& requests,
        const Conditions& conditions) {
  scheduler::Capacity capacity = executor.capacity();
  capacity.max_plans_in_flight = conditions.plans_in_flight;
  if (conditions.scarce_blocks) {
    capacity.num_blocks = static_cast<int>(capacity.cache_groups.size()) *
                          ceil_div(capacity.max_model_len, capacity.block_size);
  }
  scheduler::Scheduler scheduler(capacity, true, [](const std::function<void()>& task) { task(); },
                                 {.speculation = conditions.speculation});
  std::vector<Answer> answers(requests.size());
  const auto append = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };

  for (std::size_t id = 0; id < requests.size(); ++id) {
    scheduler.add(id, scheduler::Request(requests[id]), {});
    if (!conditions.in_turn && id + 1 < requests.size()) continue;
    while (!scheduler.is_idle()) {
      while (scheduler.plans_in_flight() < conditions.plans_in_flight) {
        std::optional<scheduler::Plan> plan = scheduler.schedule({});
        if (!plan) break;
        executor.submit(*std::move(plan));
      }
      for (const auto& [owner, output] : scheduler.complete(executor.collect(), {})) {
        Answer& answer = answers[owner];
        append(answer.tokens, output.tokens);
        append(answer.scores, output.scores);
        append(answer.prompt_scores, output.prompt_scores);
        append(answer.embedding, output.embedding);
        answer.finish = output.finish.value_or(answer.finish);
      }
    }
  }
  return {answers, scheduler.stats()};
}

}  // namespace sluice::test
