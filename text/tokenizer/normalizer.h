#pragma once

#include <string>
#include <variant>
#include <vector>

#include "text/tokenizer/marked_text.h"
#include "text/tokenizer/pattern.h"

namespace sluice::text {

// Rewrites text before it is split. The steps are named after tokenizer.json's types.
struct Normalizer {
  struct UnicodeForm {  // NFC, NFD, NFKC or NFKD
    bool compatibility;
    bool composed;
  };
  struct Lowercase {};
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string content;
  };
  struct Strip {
    bool left;
    bool right;
  };
  using Step = std::variant<UnicodeForm, Lowercase, Prepend, Replace, Strip>;

  // The result lies in `storage`, or is `input` if there is nothing to do.
  MarkedView normalize(MarkedView input, MarkedText& storage) const;
  std::string normalize(std::string_view text) const;

  std::vector<Step> steps;
};

}  // namespace sluice::text
