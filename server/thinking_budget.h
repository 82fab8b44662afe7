#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/chat/reply_syntax.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::server {

// Follows one output's reasoning token by token, and says when it must be closed.
class ThinkingBudget {
 public:
  // Nothing, if this reply cannot hold reasoning.
  static std::optional<ThinkingBudget> of(const ReplySyntax& syntax, std::int64_t tokens,
                                          const text::Tokenizer& tokenizer);

  // The next token of the closing marker, while the budget is spent and the reasoning is open.
  std::optional<TokenId> due() const;

  void push(TokenId token);
  void pop();

 private:
  enum class Phase : std::uint8_t { kUnopened, kOpen, kOver };

  struct State {
    Phase phase = Phase::kUnopened;
    std::size_t bytes = 0;  // of text_
    std::int64_t spent = 0;
    std::size_t forced = 0;  // tokens of closer_
  };

  ThinkingBudget(const ReplySyntax& syntax, std::int64_t tokens, const text::Tokenizer& tokenizer);

  Phase phase_at_start() const;
  bool ends_after(std::size_t offset) const;

  text::Tokenizer tokenizer_;
  const ReasoningFormat* format_;
  std::int64_t budget_;
  std::vector<TokenId> closer_;
  std::string text_;           // the output until its reasoning is over, less leading white space
  std::vector<State> states_;  // at the start, and after each token
};

}  // namespace sluice::server
