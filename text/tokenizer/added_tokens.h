#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "base/types.h"
#include "text/tokenizer/marked_text.h"

namespace sluice::text {

// A token that is found in the text as a whole, before any splitting or merging.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  std::string pattern;  // what is searched for: the content, normalized if `normalized`
  bool special = false;
  bool normalized = false;   // searched for after the normalizer has run, not before
  bool single_word = false;  // not found next to a word character
  bool lstrip = false;       // swallows the white space on its left
  bool rstrip = false;
};

// Finds added tokens: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  using TextSink = std::function<void(MarkedView)>;

  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Goes through `input` in order, appending the tokens found to `out` and passing the non-empty
  // text between them to `sink`. Special tokens are not found where they overlap a client's text.
  void split(MarkedView input, std::vector<TokenId>& out, const TextSink& sink) const;

 private:
  const AddedToken* longest_at(MarkedView input, std::size_t begin) const;

  std::vector<AddedToken> tokens_;  // sorted by pattern, which makes them an implicit trie
  std::bitset<256> first_bytes_;
};

}  // namespace sluice::text
