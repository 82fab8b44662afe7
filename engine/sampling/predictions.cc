#include "engine/sampling/predictions.h"

#include <algorithm>
#include <chrono>

namespace sluice::engine {
namespace {

scheduler::TokenScore score_of(const kernels::Choice& choice, const kernels::ChoiceRule& rule) {
  scheduler::TokenScore score{{choice.chosen.token, choice.chosen.logprob}};
  score.top.reserve(rule.top.size());
  for (const auto& [token, logprob] : rule.top) score.top.push_back({token, logprob});
  return score;
}

}  // namespace

bool Predictions::add(const scheduler::Chunk& chunk, int index, Slot& slot, int position) {
  const Row row{&chunk, index, &slot, position};
  const bool scores =
      chunk.score_from && position >= *chunk.score_from && position < slot.prompt_length;
  if (row.depth() < 0 && !scores) return false;
  SLUICE_CHECK(row.depth() < 0 || position >= slot.prompt_length);
  rows_.push_back(row);
  return true;
}

bool Predictions::needs_masks() const {
  return std::ranges::any_of(rows_, [](const Row& row) { return row.chunk->masks != nullptr; });
}

bool Predictions::needs_every_earlier_token() const {
  return std::ranges::any_of(
      rows_, [](const Row& row) { return RuleBuilder::reads_history(row.slot->sampling); });
}

void Predictions::make_rules(RuleBuilder& builder, int vocab_size, TokenId* latest) {
  const auto deadline = std::chrono::steady_clock::now() + scheduler::PendingMasks::kPatience;
  if (storage_.size() < rows_.size()) storage_.resize(rows_.size());
  rules_.assign(rows_.size(), {});
  choices_.assign(rows_.size(), {});
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    Row& row = rows_[i];
    const Slot& slot = *row.slot;
    kernels::ChoiceRule& rule = rules_[i];
    std::optional<int> alternatives = slot.sampling.logprobs;
    if (row.depth() < 0) {
      rule.given = slot.tokens[row.position];
      alternatives = slot.sampling.prompt_logprobs.value_or(0);
    } else {
      rule = builder.build(slot.sampling, std::span(slot.tokens).first(row.position),
                           slot.prompt_length, storage_[i].adjustments);
      if (row.position == row.chunk->end()) rule.keep = latest + row.chunk->slot;
      if (row.chunk->masks) {
        const std::span<const scheduler::Mask> masks = row.chunk->masks->await(deadline);
        row.lacks_mask = row.depth() >= std::ssize(masks);
        if (!row.lacks_mask) rule.allowed = masks[row.depth()];
      }
    }
    storage_[i].top.resize(std::min(alternatives.value_or(0), vocab_size));
    rule.score = alternatives.has_value();
    rule.top = storage_[i].top;
  }
}

kernels::Choose Predictions::choose(kernels::Matrix logits, int first) {
  return {logits, std::span(rules_).subspan(first, logits.rows),
          std::span(choices_).subspan(first, logits.rows)};
}

bool Predictions::counts(const Row& row, const scheduler::ChunkResult& so_far) {
  if (row.lacks_mask) return false;
  if (row.depth() <= 0) return true;
  const TokenId draft = row.chunk->tokens[row.position - 1 - row.chunk->position];
  return std::ssize(so_far.tokens) == row.depth() && so_far.tokens.back() == draft;
}

void Predictions::report(scheduler::StepResult& result) const {
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const Row& row = rows_[i];
    const kernels::Choice& choice = choices_[i];
    scheduler::ChunkResult& out = result.chunks[row.index];
    if (!counts(row, out)) continue;
    if (!choice.finite) {
      // The tokens before it stand, and the next step meets the same logits.
      out.non_finite = out.tokens.empty();
    } else if (row.depth() < 0) {
      out.prompt_scores.push_back(score_of(choice, rules_[i]));
    } else {
      row.slot->tokens[row.position] = choice.chosen.token;
      out.tokens.push_back(choice.chosen.token);
      if (rules_[i].score) out.scores.push_back(score_of(choice, rules_[i]));
    }
  }
}

}  // namespace sluice::engine
