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

ModelExecutor::ModelExecutor(std::shared_ptr<kernels::Device> device, Decoder model,
                             scheduler::Capacity capacity,
                             const std::filesystem::path& expert_trace,
                             kernels::Collectives* collectives)
    : device_(std::move(device)),
      model_(std::move(model)),
      capacity_(std::move(capacity)),
      forward_(model_, *device_,
               Forward::workload(model_, *device_, capacity_.token_budget, capacity_.max_sequences,
                                 capacity_.max_model_len),
               capacity_.num_blocks, collectives),
      rule_builder_(capacity_.vocab_size),
      tally_(RoutingLayout(model_)),
      slots_(capacity_.max_sequences) {
  batch_.sequences.resize(capacity_.cache_groups.size());
  batch_.routes_every_row = !expert_trace.empty();
  if (batch_.routes_every_row && reports()) trace_.emplace(expert_trace, RoutingLayout(model_));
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

  const std::size_t rows = batch_.tokens.size();
  device_->begin(
      {.exact = plan.exact, .decode = rows == plan.chunks.size() && rows == predictions_.size()});
  forward_.run(batch_);
  if (!model_.share.is_last_stage()) {
    device_->finish();
    return {std::vector<ChunkResult>(plan.chunks.size())};
  }
  choose(plan);
  device_->finish();
  if (reports()) record_routing();
  return take_choices(plan);
}

std::vector<scheduler::LayerLoad> ModelExecutor::expert_loads() const {
  return reports() ? tally_.loads() : std::vector<scheduler::LayerLoad>();
}

void ModelExecutor::record_routing() {
  const auto [experts, last_layer_rows] = forward_.read_routing();
  if (experts.empty()) return;
  tally_.add_step(experts, last_layer_rows);
  if (trace_) trace_->add_step(experts);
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
    SLUICE_CHECK(token != scheduler::kUnsampledToken || model_.share.is_last_stage());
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

void ModelExecutor::choose(const scheduler::Plan& plan) {
  const int outputs = static_cast<int>(predictions_.size());
  rule_storage_.resize(outputs);
  rules_.resize(outputs);
  choices_.assign(outputs, {});
  for (int row = 0; row < outputs; ++row) {
    const Prediction& prediction = predictions_[row];
    rules_[row] =
        rule_for(slots_[plan.chunks[prediction.chunk].slot], prediction, rule_storage_[row]);
  }
  for (int first = 0; first < outputs; first += forward_.logit_rows()) {
    const int count = std::min(forward_.logit_rows(), outputs - first);
    device_->run(kernels::Choose{forward_.logits(first, count),
                                 std::span(rules_).subspan(first, count),
                                 std::span(choices_).subspan(first, count)});
  }
}

scheduler::StepResult ModelExecutor::take_choices(const scheduler::Plan& plan) {
  scheduler::StepResult result{std::vector<ChunkResult>(plan.chunks.size())};
  for (std::size_t row = 0; row < predictions_.size(); ++row) {
    const auto [chunk, position, sample] = predictions_[row];
    const kernels::Choice& choice = choices_[row];
    ChunkResult& out = result.chunks[chunk];
    // Even a failed sequence gets a token, since a plan in flight may already name it.
    if (sample) {
      set_token(slots_[plan.chunks[chunk].slot], position, choice.finite ? choice.chosen.token : 0);
    }
    if (!choice.finite) {
      out.non_finite = true;
    } else if (sample) {
      out.tokens.push_back(choice.chosen.token);
      if (rules_[row].score) out.scores.push_back(score_of(choice, rules_[row]));
    } else {
      out.prompt_scores.push_back(score_of(choice, rules_[row]));
    }
  }
  return result;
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
