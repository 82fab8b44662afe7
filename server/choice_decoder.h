#pragma once

#include <optional>
#include <span>
#include <string>

#include "scheduler/request.h"
#include "server/chat/reply_parser.h"
#include "server/reply.h"
#include "server/request.h"
#include "server/stop_strings.h"
#include "text/detokenizer.h"

namespace sluice::server {

// Turns the scheduler's outputs for one choice into text, reasoning and tool calls, and decides
// where it ends. Stop strings are matched before the text is split.
class ChoiceDecoder {
 public:
  // All but `prompt` must outlive the decoder.
  ChoiceDecoder(const text::Tokenizer& tokenizer, std::span<const TokenId> prompt,
                const ReplySyntax& syntax, const GenerationOptions& options,
                const StopStrings& stops);

  // Adds to `delta`, dropping any tokens after the one that completes a stop string. `output` must
  // not be a failure, and must not come after a delta with a finish reason.
  void decode(scheduler::Output& output, Delta& delta);

  int generated_tokens() const { return generated_; }
  int reasoning_tokens() const { return reasoning_; }

 private:
  bool in_reasoning() const { return parser_ && parser_->in_reasoning(); }
  std::string text_of(TokenId token);
  void add_text(const std::string& piece, Delta& delta);  // which a stop string finishes
  void emit(const std::string& text, Delta& delta);
  void end_without_stop_string(scheduler::FinishReason reason, Delta& delta);

  const text::Tokenizer* tokenizer_;
  const ReplySyntax* syntax_;
  const GenerationOptions* options_;
  text::Detokenizer detokenizer_;
  StopScanner scanner_;
  std::optional<ReplyParser> parser_;
  int generated_ = 0;
  int reasoning_ = 0;
};

}  // namespace sluice::server
