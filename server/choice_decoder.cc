#include "server/choice_decoder.h"

#include <algorithm>
#include <utility>

namespace sluice::server {

ChoiceDecoder::ChoiceDecoder(const text::Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             const GenerationOptions& options, const StopStrings& stops)
    : options_(&options),
      detokenizer_(tokenizer, prompt, options.skip_special_tokens),
      scanner_(stops, options.include_stop_str_in_output) {}

void ChoiceDecoder::decode(scheduler::Output& output, Delta& delta) {
  const bool hide_last =
      output.finish == scheduler::FinishReason::kStopToken && !options_->include_stop_str_in_output;
  for (std::size_t i = 0; i < output.tokens.size(); ++i) {
    ++generated_;
    delta.tokens.push_back(output.tokens[i]);
    if (!output.scores.empty()) delta.scores.push_back(std::move(output.scores[i]));
    if (hide_last && i + 1 == output.tokens.size()) break;
    if (add_text(detokenizer_.push(output.tokens[i]), delta)) return;
  }
  if (output.finish && !add_text(detokenizer_.flush(), delta)) finish(*output.finish, delta);
}

bool ChoiceDecoder::add_text(const std::string& piece, Delta& delta) {
  const std::string* stop = scanner_.scan(piece, generated_ > options_->min_tokens, delta.text);
  if (stop == nullptr) return false;
  delta.finish_reason = FinishReason::kStop;
  delta.stop_reason = *stop;
  return true;
}

void ChoiceDecoder::finish(scheduler::FinishReason reason, Delta& delta) {
  scanner_.flush(delta.text);
  if (reason != scheduler::FinishReason::kStopToken) {
    delta.finish_reason = FinishReason::kLength;
    return;
  }
  delta.finish_reason = FinishReason::kStop;
  const TokenId last = delta.tokens.back();
  if (std::ranges::count(options_->stop_token_ids, last) > 0) delta.stop_reason = last;
}

}  // namespace sluice::server
