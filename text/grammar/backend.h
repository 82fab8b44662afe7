// All that is known of XGrammar outside backend.cc.
#pragma once

#include <cstddef>
#include <memory>

#include "text/grammar/lowering.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::text::grammar {

// A sorted vocabulary, and the masks that grammars share because they have a rule in common.
class Backend {
 public:
  Backend(const Tokenizer& tokenizer, std::size_t shared_mask_bytes);
  ~Backend();

  const SpecialTokens& special_tokens() const { return special_tokens_; }

  // Computes no masks: each is made when a matcher first needs it. Thread-safe.
  std::shared_ptr<const Grammar> load(const Rules& rules) const;

 private:
  struct Tables;
  SpecialTokens special_tokens_;
  std::unique_ptr<const Tables> tables_;
};

// It grows with use.
std::size_t bytes_held(const Grammar& grammar);

}  // namespace sluice::text::grammar
