#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "text/tokenizer/unicode.h"

namespace sluice::text {
namespace {

unsigned char byte_at(std::string_view text, std::size_t at) {
  return static_cast<unsigned char>(text[at]);
}

bool touches_word(std::string_view text, Span span) {
  return ends_with_word_char(text.substr(0, span.begin)) ||
         starts_with_word_char(text.substr(span.end));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.pattern.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::pattern);
  for (const AddedToken& token : tokens_) first_bytes_.set(byte_at(token.pattern, 0));
}

const AddedToken* AddedTokenFinder::longest_at(MarkedView input, std::size_t begin) const {
  if (!first_bytes_[byte_at(input.text, begin)]) return nullptr;
  const AddedToken* longest = nullptr;
  bool has_client_text = false;
  std::span<const AddedToken> live = tokens_;  // all match `depth` bytes and are longer than that
  for (std::size_t depth = 0; !live.empty() && begin + depth < input.text.size(); ++depth) {
    has_client_text |= (input.marks[begin + depth] & kFromClient) != 0;
    const auto [first, last] = std::ranges::equal_range(
        live, byte_at(input.text, begin + depth), {},
        [depth](const AddedToken& token) { return byte_at(token.pattern, depth); });
    live = {first, last};
    for (; !live.empty() && live.front().pattern.size() == depth + 1; live = live.subspan(1)) {
      if (!live.front().special || !has_client_text) longest = &live.front();
    }
  }
  return longest;
}

void AddedTokenFinder::split(MarkedView input, std::vector<TokenId>& out,
                             const TextSink& sink) const {
  const std::string_view text = input.text;
  std::size_t done = 0;
  std::size_t space_end = 0;  // of the last run that rstrip measured; measuring anew is quadratic
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at(input, at);
    if (token == nullptr) {
      ++at;
      continue;
    }
    Span span{at, at + token->pattern.size()};
    at = span.end;  // as in `tokenizers`, the search goes on inside white space that is swallowed
    if (token->single_word && touches_word(text, span)) continue;
    if (token->lstrip && done < span.begin) {
      span.begin -= trailing_space(text.substr(done, span.begin - done));
    }
    if (token->rstrip) {
      if (space_end < span.end) space_end = span.end + leading_space(text.substr(span.end));
      span.end = space_end;
    }
    if (done < span.begin) sink(input.slice({done, span.begin}));
    out.push_back(token->id);
    done = span.end;
  }
  if (done < text.size()) sink(input.slice({done, text.size()}));
}

}  // namespace sluice::text
