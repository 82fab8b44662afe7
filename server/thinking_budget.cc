#include "server/thinking_budget.h"

#include <algorithm>

namespace sluice::server {

std::optional<ThinkingBudget> ThinkingBudget::of(const ReplySyntax& syntax, std::int64_t tokens,
                                                 const text::Tokenizer& tokenizer) {
  using enum ReplySyntax::Start;
  const bool may_reason = syntax.start == kUndecided || syntax.start == kReasoning;
  if (syntax.reasoning == nullptr || !may_reason) return std::nullopt;
  return ThinkingBudget(syntax, tokens, tokenizer);
}

ThinkingBudget::ThinkingBudget(const ReplySyntax& syntax, std::int64_t tokens,
                               const text::Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      format_(syntax.reasoning),
      budget_(tokens),
      closer_(tokenizer.encode(format_->close, {.add_special_tokens = false})),
      states_(1) {
  if (syntax.start == ReplySyntax::Start::kReasoning) states_[0].phase = Phase::kOpen;
}

std::optional<TokenId> ThinkingBudget::due() const {
  const State& state = states_.back();
  if (state.phase != Phase::kOpen || state.spent < budget_ || state.forced == closer_.size()) {
    return std::nullopt;
  }
  return closer_[state.forced];
}

void ThinkingBudget::push(TokenId token) {
  State state = states_.back();
  if (state.phase != Phase::kOver) text_ += tokenizer_.bytes(token);
  if (state.phase == Phase::kOpen) {
    state.forced = token == due() ? state.forced + 1 : 0;
    ++state.spent;
  } else if (state.phase == Phase::kUnopened) {
    text_.erase(0, text_.find_first_not_of(" \t\r\n"));
    state.phase = phase_at_start();
  }
  if (state.phase == Phase::kOpen && ends_after(state.bytes)) state.phase = Phase::kOver;
  state.bytes = text_.size();
  states_.push_back(state);
}

void ThinkingBudget::pop() {
  states_.pop_back();
  text_.resize(states_.back().bytes);
}

ThinkingBudget::Phase ThinkingBudget::phase_at_start() const {
  if (text_.starts_with(format_->open)) return Phase::kOpen;
  return format_->open.starts_with(text_) ? Phase::kUnopened : Phase::kOver;
}

bool ThinkingBudget::ends_after(std::size_t offset) const {
  const std::string_view close = format_->close;
  return text_.find(close, offset - std::min(offset, close.size())) != std::string::npos;
}

}  // namespace sluice::server
