#include "text/detokenizer.h"

#include <string_view>
#include <utility>

#include "text/tokenizer/decoder.h"
#include "text/utf8.h"

namespace sluice::text {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                         bool skip_special_tokens)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      left_to_strip_(tokenizer.decoder().strip_count) {
  prime(prompt);
}

// Replays enough of the tail to hold an unfinished character's three bytes and to use up the
// stripping, even if the first of these tokens loses its text for being taken as the first.
void Detokenizer::prime(std::span<const TokenId> prompt) {
  const std::size_t enough = 4 + left_to_strip_;
  std::size_t begin = prompt.size();
  for (std::size_t seen = 0; begin > 0 && seen < enough;) {
    if (!is_skipped(prompt[--begin])) ++seen;
  }
  for (const TokenId id : prompt.subspan(begin)) push(id);
}

bool Detokenizer::is_skipped(TokenId id) const {
  return tokenizer_->piece(id).empty() || (skip_special_tokens_ && tokenizer_->is_special(id));
}

std::string Detokenizer::push(TokenId id) {
  if (is_skipped(id)) return {};
  if (std::exchange(at_first_token_, false)) {
    held_ += tokenizer_->bytes_as_first_token(id);
  } else {
    held_ += tokenizer_->bytes(id);
  }
  return release(false);
}

std::string Detokenizer::flush() { return release(true); }

std::string Detokenizer::release(bool at_end) {
  const Decoder& decoder = tokenizer_->decoder();
  std::string out;
  std::size_t at = 0;
  while (at < held_.size()) {
    const utf8::Char next = utf8::decode(held_, at);
    if (next.status == utf8::Status::kUnfinished && !at_end) break;
    const bool is_valid = next.status == utf8::Status::kValid;
    const std::string_view character =
        is_valid ? std::string_view(held_).substr(at, next.size) : utf8::kReplacement;
    // Each stray fallback byte is a U+FFFD of its own.
    at += is_valid || decoder.bytes != Decoder::Bytes::kFallback ? next.size : 1;
    if (left_to_strip_ > 0 && character == decoder.stripped) {
      --left_to_strip_;
    } else {
      left_to_strip_ = 0;
      out += character;
    }
  }
  held_.erase(0, at);
  return out;
}

}  // namespace sluice::text
