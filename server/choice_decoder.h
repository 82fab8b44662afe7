#pragma once

#include <span>
#include <string>

#include "scheduler/request.h"
#include "server/reply.h"
#include "server/request.h"
#include "server/stop_strings.h"
#include "text/detokenizer.h"

namespace sluice::server {

// Turns the scheduler's outputs for one choice into text, and decides where that text ends.
class ChoiceDecoder {
 public:
  // All but `prompt` must outlive the decoder.
  ChoiceDecoder(const text::Tokenizer& tokenizer, std::span<const TokenId> prompt,
                const GenerationOptions& options, const StopStrings& stops);

  // Adds to `delta`, dropping any tokens after the one that completes a stop string. `output` must
  // not be a failure, and must not come after a delta with a finish reason.
  void decode(scheduler::Output& output, Delta& delta);

  int generated_tokens() const { return generated_; }

 private:
  // Returns whether a stop string ended the choice.
  bool add_text(const std::string& piece, Delta& delta);
  void finish(scheduler::FinishReason reason, Delta& delta);

  const GenerationOptions* options_;
  text::Detokenizer detokenizer_;
  StopScanner scanner_;
  int generated_ = 0;
};

}  // namespace sluice::server
