#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace sluice::text {

// Cuts text into the words that merges stay within. Each of tokenizer.json's types is one or more
// of these steps, and each step works on the previous one's words one at a time.
struct PreTokenizer {
  // What becomes of the text that a Split's pattern matches.
  enum class Behavior : std::uint8_t {
    kRemoved,
    kIsolated,
    kMergedWithPrevious,
    kMergedWithNext,
    kContiguous,
  };
  struct Split {
    Pattern pattern;
    Behavior behavior;
    bool invert = false;
  };
  struct EnsurePrefix {
    std::string prefix;
    bool only_at_start = false;  // of the whole input
  };
  struct ReplaceSpaces {
    std::string replacement;
  };
  struct ToByteAlphabet {};
  using Step = std::variant<Split, EnsurePrefix, ReplaceSpaces, ToByteAlphabet>;

  // A word is never empty, and lasts only for the call.
  using WordSink = std::function<void(std::string_view word)>;

  // `at_start` says that `text` begins where the whole input does.
  void split(std::string_view text, bool at_start, const WordSink& sink) const;

  std::vector<Step> steps;
};

}  // namespace sluice::text
