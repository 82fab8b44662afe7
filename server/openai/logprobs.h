// The three layouts of logprobs: chat's, the completions route's, and vLLM's for prompts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/json/writer.h"
#include "server/reply.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::server::openai {

// Each call writes one JSON value.
class LogprobWriter {
 public:
  // `tokens_as_ids` names tokens "token_id:123".
  LogprobWriter(const text::Tokenizer& tokenizer, bool tokens_as_ids, bool skip_special_tokens);

  void write_chat(json::Writer& out, std::span<const TokenScore> scores) const;

  // Covers `echoed`, which is the prompt or nothing, and then the delta's own tokens. `offset`
  // counts the characters before them, and is advanced.
  void write_completion(json::Writer& out, std::span<const TokenId> echoed, const Delta& delta,
                        std::size_t alternatives, std::size_t& offset) const;

  void write_prompt(json::Writer& out, std::span<const TokenScore> scores,
                    std::size_t alternatives) const;
  // One position of that.
  void write_ranked(json::Writer& out, const TokenScore& score, std::size_t alternatives) const;

 private:
  std::string name(TokenId token) const;
  void write_chat_token(json::Writer& out, const Logprob& logprob) const;
  void write_alternatives(json::Writer& out, const TokenScore& score, std::size_t count) const;
  void write_offsets(json::Writer& out, std::span<const TokenId> echoed, const Delta& delta,
                     std::size_t& offset) const;

  const text::Tokenizer& tokenizer_;
  bool tokens_as_ids_;
  bool skip_special_tokens_;
};

}  // namespace sluice::server::openai
