#include "server/choice_decoder.h"

#include <algorithm>
#include <utility>

#include "server/random.h"

namespace sluice::server {

ChoiceDecoder::ChoiceDecoder(const text::Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             const ReplySyntax& syntax, const GenerationOptions& options,
                             const StopStrings& stops)
    : tokenizer_(&tokenizer),
      syntax_(&syntax),
      options_(&options),
      detokenizer_(tokenizer, prompt, options.skip_special_tokens),
      scanner_(stops, options.include_stop_str_in_output) {
  if (!syntax.is_plain()) parser_.emplace(syntax, random_bits());
}

void ChoiceDecoder::decode(scheduler::Output& output, Delta& delta) {
  const bool hide_last =
      output.finish == scheduler::FinishReason::kStopToken && !options_->include_stop_str_in_output;
  for (std::size_t i = 0; i < output.tokens.size() && !delta.finish_reason; ++i) {
    ++generated_;
    delta.tokens.push_back(output.tokens[i]);
    if (!output.scores.empty()) delta.scores.push_back(std::move(output.scores[i]));
    if (hide_last && i + 1 == output.tokens.size()) break;
    const bool was_reasoning = in_reasoning();
    add_text(text_of(output.tokens[i]), delta);
    if (was_reasoning || in_reasoning()) ++reasoning_;
  }
  if (output.finish && !delta.finish_reason) add_text(detokenizer_.flush(), delta);
  if (output.finish && !delta.finish_reason) end_without_stop_string(*output.finish, delta);
  if (delta.finish_reason && parser_) {
    parser_->finish(delta);
    if (delta.finish_reason == FinishReason::kStop && parser_->made_calls()) {
      delta.finish_reason = FinishReason::kToolCalls;
    }
  }
  if (!options_->include_reasoning) delta.reasoning.clear();
}

// The parser's markers may be special tokens, which the detokenizer would skip.
std::string ChoiceDecoder::text_of(TokenId token) {
  const bool skipped = options_->skip_special_tokens && tokenizer_->is_special(token);
  if (skipped && parser_ && syntax_->needs_token(tokenizer_->piece(token))) {
    return detokenizer_.flush().append(tokenizer_->piece(token));
  }
  return detokenizer_.push(token);
}

void ChoiceDecoder::add_text(const std::string& piece, Delta& delta) {
  std::string released;
  const std::string* stop = scanner_.scan(piece, generated_ > options_->min_tokens, released);
  emit(released, delta);
  if (stop == nullptr) return;
  delta.finish_reason = FinishReason::kStop;
  delta.stop_reason = *stop;
}

void ChoiceDecoder::emit(const std::string& text, Delta& delta) {
  if (parser_) {
    parser_->push(text, delta);
  } else {
    delta.text += text;
  }
}

void ChoiceDecoder::end_without_stop_string(scheduler::FinishReason reason, Delta& delta) {
  std::string held;
  scanner_.flush(held);
  emit(held, delta);
  if (reason != scheduler::FinishReason::kStopToken) {
    delta.finish_reason = FinishReason::kLength;
    return;
  }
  delta.finish_reason = FinishReason::kStop;
  const TokenId last = delta.tokens.back();
  if (std::ranges::count(options_->stop_token_ids, last) > 0) delta.stop_reason = last;
}

}  // namespace sluice::server
