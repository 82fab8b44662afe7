#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/types.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::text {

// Turns one sequence's tokens into text as they arrive, at a constant cost per token.
// Every piece is valid UTF-8, and with no prompt the pieces join to Tokenizer::decode's text.
class Detokenizer {
 public:
  // The text continues `prompt`, which is not itself returned: a first word keeps the leading space
  // that it would lose at the start of a text, and a character that the prompt left unfinished is
  // completed. Only the prompt's tail is read. The tokenizer must outlive this object.
  explicit Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt = {},
                       bool skip_special_tokens = true);

  // The text that this token completes. The bytes of an unfinished character are held back.
  std::string push(TokenId id);

  // Ends the text: whatever was held back comes out as U+FFFD.
  std::string flush();

 private:
  void prime(std::span<const TokenId> prompt);
  bool is_skipped(TokenId id) const;
  std::string release(bool at_end);

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool at_first_token_ = true;
  std::size_t left_to_strip_;  // of the characters that the decoder strips from the text's start
  std::string held_;
};

}  // namespace sluice::text
