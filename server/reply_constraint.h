// What limits a reply's tokens: a grammar, for its format and its tool calls, and a thinking
// budget.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/request.h"
#include "server/output_format.h"
#include "server/thinking_budget.h"
#include "text/grammar/description.h"
#include "text/grammar/matcher.h"

namespace sluice::server {

// Nothing for plain text.
std::optional<text::grammar::Description> describe(const OutputFormat& format);

// Shared by the choices of one prompt.
struct ReplyRules {
  std::shared_ptr<const text::grammar::Grammar> grammar;  // of the whole reply; may be null
  std::string prefill;                                    // the part of it that the client wrote
  std::optional<ThinkingBudget> budget;
  int vocab_size = 0;
  std::vector<TokenId> eos_tokens;  // the model's, even under ignore_eos
};

// Puts one choice under the rules, which may be none. Throws RequestError if the prefill already
// breaks the grammar.
void constrain(scheduler::Request& sequence, const std::shared_ptr<const ReplyRules>& rules);

}  // namespace sluice::server
