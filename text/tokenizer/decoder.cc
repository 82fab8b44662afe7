#include "text/tokenizer/decoder.h"

#include <charconv>
#include <optional>
#include <utility>

#include "text/tokenizer/byte_alphabet.h"

namespace sluice::text {
namespace {

std::optional<std::string> from_fallback(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return std::string(1, static_cast<char>(byte));
}

}  // namespace

std::string Decoder::spell(std::string_view piece, bool is_first_token) const {
  std::string text(joins_with_spaces && !is_first_token ? " " : "");
  text += piece;
  for (const Rewrite& rewrite : rewrites) {
    const std::string_view before = text;
    const std::string_view content =
        is_first_token ? rewrite.content_in_first_token : rewrite.content;
    std::string after;
    rewrite.pattern.partition(before, [&](Span span, bool is_match) {
      after += is_match ? content : before.substr(span.begin, span.size());
    });
    text = std::move(after);
  }
  if (bytes == Bytes::kAlphabet) return from_byte_alphabet(text).value_or(text);
  if (bytes == Bytes::kFallback) return from_fallback(text).value_or(text);
  return text;
}

}  // namespace sluice::text
