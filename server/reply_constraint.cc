#include "server/reply_constraint.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace sluice::server {
namespace {

namespace grammar = text::grammar;
using Mask = std::span<std::uint32_t>;

constexpr int kWordBits = 32;

std::uint32_t bit_of(TokenId token) { return 1U << static_cast<unsigned>(token % kWordBits); }
bool has(Mask mask, TokenId token) { return (mask[token / kWordBits] & bit_of(token)) != 0; }
void allow(Mask mask, TokenId token) { mask[token / kWordBits] |= bit_of(token); }
void forbid(Mask mask, TokenId token) { mask[token / kWordBits] &= ~bit_of(token); }

bool holds(const std::vector<TokenId>& tokens, TokenId token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

// A grammar's tokens, and stop tokens wherever it is complete. min_tokens and ignore_eos put the
// end off, but only for as long as some other token can follow.
class GrammarConstraint final : public scheduler::TokenConstraint {
 public:
  GrammarConstraint(std::shared_ptr<const ReplyRules> rules,
                    const scheduler::SamplingParams& sampling)
      : rules_(std::move(rules)),
        stop_tokens_(sampling.stop_tokens),
        min_tokens_(sampling.min_tokens),
        matcher_(rules_->grammar) {
    if (!rules_->prefill.empty() && !matcher_.accept(rules_->prefill)) {
      throw RequestError(Fault::kInvalid, "continue_final_message",
                         "continue_final_message cannot be used: the final message does not begin "
                         "as the required format or tool call does");
    }
  }

  void fill_mask(Mask mask) override {
    if (stopped_) return;
    matcher_.fill_mask(mask);
    for (TokenId id = rules_->vocab_size; id < std::ssize(mask) * kWordBits; ++id) forbid(mask, id);
    if (matcher_.complete()) allow_stops(mask);
    for (const TokenId token : rules_->eos_tokens) {
      if (has(mask, token) && !may_end_with(token)) forbid(mask, token);
    }
  }

  bool accept(TokenId token) override {
    if (stopped_) return false;
    if (holds(rules_->eos_tokens, token) || holds(stop_tokens_, token)) {
      std::vector<std::uint32_t> mask((rules_->vocab_size + kWordBits - 1) / kWordBits);
      fill_mask(mask);
      stopped_ = has(mask, token);
      return stopped_;
    }
    if (!matcher_.accept(token)) return false;
    ++length_;
    return true;
  }

  void roll_back(int count) override {
    if (count > 0 && std::exchange(stopped_, false)) --count;
    if (count > 0) matcher_.roll_back(count);
    length_ -= count;
  }

 private:
  void allow_stops(Mask mask) const {
    const bool must_stop = std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; });
    if (must_stop || length_ >= min_tokens_) {
      for (const TokenId token : stop_tokens_) allow(mask, token);
    }
    if (must_stop) {
      for (const TokenId token : rules_->eos_tokens) allow(mask, token);
    }
  }

  // A grammar may admit an end token as text or as a marker, but it would end the output there.
  bool may_end_with(TokenId token) {
    if (matcher_.complete()) return true;
    if (!matcher_.accept(token)) return false;
    const bool completes = matcher_.complete();
    matcher_.roll_back(1);
    return completes;
  }

  std::shared_ptr<const ReplyRules> rules_;
  std::vector<TokenId> stop_tokens_;
  int min_tokens_;
  grammar::Matcher matcher_;
  int length_ = 0;  // tokens that the matcher has accepted
  bool stopped_ = false;
};

// Forces the end of the reasoning, within whatever another constraint allows.
class BudgetConstraint final : public scheduler::TokenConstraint {
 public:
  // `inner` may be null.
  BudgetConstraint(ThinkingBudget budget, int vocab_size, std::shared_ptr<TokenConstraint> inner)
      : budget_(std::move(budget)), vocab_size_(vocab_size), inner_(std::move(inner)) {}

  void fill_mask(Mask mask) override {
    if (const std::optional<TokenId> token = forced()) {
      allow(mask, *token);
    } else if (inner_) {
      inner_->fill_mask(mask);
    } else {
      std::ranges::fill(mask.first(vocab_size_ / kWordBits), ~0U);
      if (vocab_size_ % kWordBits != 0) mask[vocab_size_ / kWordBits] = bit_of(vocab_size_) - 1;
    }
  }

  bool accept(TokenId token) override {
    if (forced().value_or(token) != token || (inner_ && !inner_->accept(token))) return false;
    budget_.push(token);
    return true;
  }

  void roll_back(int count) override {
    if (inner_) inner_->roll_back(count);
    for (int i = 0; i < count; ++i) budget_.pop();
  }

 private:
  // A grammar takes no marker in the middle of a character, so the model gets to finish that.
  std::optional<TokenId> forced() {
    const std::optional<TokenId> token = budget_.due();
    if (!token || *token >= vocab_size_) return std::nullopt;
    if (!inner_) return token;
    if (!inner_->accept(*token)) return std::nullopt;
    inner_->roll_back(1);
    return token;
  }

  ThinkingBudget budget_;
  int vocab_size_;
  std::shared_ptr<TokenConstraint> inner_;
};

grammar::Description one_of(const OutputFormat& format) {
  std::vector<grammar::Description> options;
  options.reserve(format.choices.size());
  for (const std::string& text : format.choices) options.push_back(grammar::literal(text));
  grammar::Description choice = grammar::choice(std::move(options));
  choice.source.field = format.field;
  return choice;
}

}  // namespace

std::optional<grammar::Description> describe(const OutputFormat& format) {
  using enum OutputFormat::Kind;
  grammar::Source source{.text = format.source, .field = format.field, .strict = format.strict};
  switch (format.kind) {
    case kText: break;
    case kJsonObject: return grammar::json_object({.text = "{}", .field = format.field});
    case kJsonSchema: return grammar::json(std::move(source));
    case kRegex: return grammar::regex(std::move(source));
    case kChoice: return one_of(format);
    case kGrammar: return grammar::context_free(std::move(source));
    case kStructuralTag: return grammar::structural_tag(std::move(source));
  }
  return std::nullopt;
}

void constrain(scheduler::Request& sequence, const std::shared_ptr<const ReplyRules>& rules) {
  if (rules->grammar) {
    scheduler::SamplingParams& sampling = sequence.sampling;
    sequence.constraint = std::make_shared<GrammarConstraint>(rules, sampling);
    // The constraint now says when the output may end, and any end that it allows must end it.
    sampling.min_tokens = 0;
    for (const TokenId token : rules->eos_tokens) {
      if (!holds(sampling.stop_tokens, token)) sampling.stop_tokens.push_back(token);
    }
    std::ranges::sort(sampling.stop_tokens);
  }
  if (rules->budget) {
    sequence.constraint = std::make_shared<BudgetConstraint>(*rules->budget, rules->vocab_size,
                                                             std::move(sequence.constraint));
  }
}

}  // namespace sluice::server
