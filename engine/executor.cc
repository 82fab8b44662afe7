#include "engine/executor.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::engine {
namespace {

using scheduler::Admission;
using scheduler::Chunk;
using scheduler::ChunkResult;

void set_token(Admission& sequence, int position, TokenId token) {
  SLUICE_CHECK(position <= std::ssize(sequence.tokens));
  if (position == std::ssize(sequence.tokens)) sequence.tokens.emplace_back();
  sequence.tokens[position] = token;
}

scheduler::TokenScore score_of(const kernels::Choice& choice, const kernels::ChoiceRule& rule) {
  scheduler::TokenScore score{{choice.chosen.token, choice.chosen.logprob}};
  score.top.reserve(rule.top.size());
  for (const auto& [token, logprob] : rule.top) score.top.push_back({token, logprob});
  return score;
}

}  // namespace

ModelExecutor::ModelExecutor(std::unique_ptr<kernels::Device> device, Decoder model,
                             scheduler::Capacity capacity)
    : device_(std::move(device)),
      model_(std::move(model)),
      capacity_(std::move(capacity)),
      forward_(model_, *device_, capacity_.token_budget, capacity_.num_blocks),
      rule_builder_(capacity_.vocab_size),
      slots_(capacity_.max_sequences) {
  batch_.sequences.resize(capacity_.cache_groups.size());
}

scheduler::StepResult ModelExecutor::collect() {
  SLUICE_CHECK(!plans_.empty());
  scheduler::Plan plan = std::move(plans_.front());
  plans_.pop_front();
  for (Admission& admission : plan.admissions) slots_.at(admission.slot) = std::move(admission);

  batch_.clear();
  predictions_.clear();
  for (int index = 0; index < std::ssize(plan.chunks); ++index) {
    add_to_batch(plan.chunks[index], index);
  }
  forward_.run(batch_);

  scheduler::StepResult result{std::vector<ChunkResult>(plan.chunks.size())};
  const int outputs = static_cast<int>(predictions_.size());
  for (int first = 0; first < outputs; first += Forward::kLogitRows) {
    predict(plan, first, std::min(Forward::kLogitRows, outputs - first), result);
  }
  return result;
}

void ModelExecutor::add_to_batch(const Chunk& chunk, int index) {
  SLUICE_CHECK(!chunk.tokens.empty() && chunk.end() <= capacity_.max_model_len);
  Admission& sequence = slots_.at(chunk.slot);
  const int first_row = static_cast<int>(batch_.tokens.size());
  for (std::size_t group = 0; group < batch_.sequences.size(); ++group) {
    const std::vector<scheduler::BlockId>& blocks = chunk.block_tables.at(group);
    SLUICE_CHECK(chunk.end() <= std::ssize(blocks) * capacity_.block_size);
    batch_.sequences[group].push_back(
        {first_row, chunk.end() - chunk.position, chunk.position, blocks});
  }

  for (int position = chunk.position; position < chunk.end(); ++position) {
    const TokenId token = chunk.tokens[position - chunk.position];
    if (token != scheduler::kUnsampledToken) set_token(sequence, position, token);
    const int next = position + 1;
    const bool sample = chunk.sample && next == chunk.end();
    const bool score =
        chunk.score_from && next >= *chunk.score_from && next < sequence.prompt_length;
    if (sample || score) {
      batch_.output_rows.push_back(static_cast<int>(batch_.tokens.size()));
      predictions_.push_back({index, next, sample});
    }
    batch_.tokens.push_back(sequence.tokens.at(position));
    batch_.positions.push_back(position);
  }
}

void ModelExecutor::predict(const scheduler::Plan& plan, int first, int count,
                            scheduler::StepResult& result) {
  const auto sequence_of = [&](const Prediction& prediction) -> Admission& {
    return slots_[plan.chunks[prediction.chunk].slot];
  };
  std::array<kernels::ChoiceRule, Forward::kLogitRows> rules;
  std::array<kernels::Choice, Forward::kLogitRows> choices;
  for (int row = 0; row < count; ++row) {
    const Prediction& prediction = predictions_[first + row];
    rules[row] = rule_for(sequence_of(prediction), prediction, rule_storage_[row]);
  }
  device_->run(kernels::Choose{forward_.logits(first, count), std::span(rules).first(count),
                               std::span(choices).first(count)});

  for (int row = 0; row < count; ++row) {
    const Prediction& prediction = predictions_[first + row];
    const kernels::Choice& choice = choices[row];
    ChunkResult& out = result.chunks[prediction.chunk];
    // Even a failed sequence gets a token, since a plan in flight may already name it.
    if (prediction.sample)
      set_token(sequence_of(prediction), prediction.position, choice.chosen.token);
    if (!choice.finite) {
      out.non_finite = true;
    } else if (prediction.sample) {
      out.tokens.push_back(choice.chosen.token);
      if (rules[row].score) out.scores.push_back(score_of(choice, rules[row]));
    } else {
      out.prompt_scores.push_back(score_of(choice, rules[row]));
    }
  }
}

kernels::ChoiceRule ModelExecutor::rule_for(const Admission& sequence, const Prediction& prediction,
                                            RuleStorage& storage) {
  kernels::ChoiceRule rule;
  std::optional<int> alternatives = sequence.sampling.logprobs;
  if (prediction.sample) {
    SLUICE_CHECK(prediction.position >= sequence.prompt_length);
    rule = rule_builder_.build(sequence.sampling,
                               std::span(sequence.tokens).first(prediction.position),
                               sequence.prompt_length, storage.adjustments);
  } else {
    rule.given = sequence.tokens[prediction.position];
    alternatives = sequence.sampling.prompt_logprobs.value_or(0);
  }
  storage.top.resize(std::min(alternatives.value_or(0), capacity_.vocab_size));
  rule.score = alternatives.has_value();
  rule.top = storage.top;
  return rule;
}

}  // namespace sluice::engine
