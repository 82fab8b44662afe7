#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/span.h"
#include "text/utf8.h"

struct pcre2_real_code_8;

namespace sluice::text {

// A string or regular expression to search valid UTF-8 for. Immutable and thread-safe.
class Pattern {
 public:
  static Pattern literal(std::string text);

  // `source` is in Oniguruma's Ruby syntax, as in tokenizer.json. Throws Error if it is malformed
  // or uses a construct that PCRE2 would read differently.
  static Pattern regex(std::string_view source);

  // Calls visit(Span, is_match) for the matches and the gaps between them, in order.
  template <class Visit>
  void partition(std::string_view text, Visit visit) const {
    if (text.empty()) return;
    std::size_t done = 0;
    bool matched = false;
    for (std::size_t from = 0; const std::optional<Span> match = find(text, from);) {
      if (matched && match->end == done) {  // an empty match may not touch the previous one
        if (from == text.size()) break;
        from += utf8::decode(text, from).size;
        continue;
      }
      if (done < match->begin) visit(Span{done, match->begin}, false);
      visit(*match, true);
      from = done = match->end;
      matched = true;
    }
    if (done < text.size()) visit(Span{done, text.size()}, false);
  }

 private:
  std::optional<Span> find(std::string_view text, std::size_t from) const;

  std::string literal_;
  std::shared_ptr<const pcre2_real_code_8> code_;  // null for a literal
};

}  // namespace sluice::text
